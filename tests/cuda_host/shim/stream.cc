#include "tests/cuda_host/shim/stream.h"

#include <deque>
#include <set>
#include <utility>

#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/memory.h"

// NOLINTNEXTLINE(readability-identifier-naming): cudaStream_t points to this.
struct CUstream_st {
  struct Task {
    starmoe::cuda_host::Mark awaited;
    std::function<void()> work;
  };

  std::deque<Task> tasks;
  int64_t done = 0;
};

namespace starmoe::cuda_host {
namespace {

std::set<cudaStream_t>& Streams() {
  static auto* streams = new std::set<cudaStream_t>;  // Outlives back ends of static duration.
  return *streams;
}

// The default stream is refused too: it is not ordered with the back end's.
std::deque<CUstream_st::Task>& TasksOf(cudaStream_t stream) {
  Require(Streams().contains(stream), "use of a stream that the program did not create");
  return stream->tasks;
}

bool IsReached(Mark mark) {
  return !Streams().contains(mark.stream) || mark.stream->done >= mark.tasks;
}

void RunTo(Mark mark) {
  while (!IsReached(mark)) {
    RunTo(mark.stream->tasks.front().awaited);
    const std::function<void()> work = std::move(mark.stream->tasks.front().work);
    mark.stream->tasks.pop_front();
    BeginTask();
    if (work) work();
    ++mark.stream->done;
  }
}

}  // namespace

cudaStream_t CreateStream() { return *Streams().insert(new CUstream_st).first; }

void DestroyStream(cudaStream_t stream) {
  Drain(stream);
  Streams().erase(stream);
  delete stream;
}

void Enqueue(cudaStream_t stream, std::function<void()> task) {
  TasksOf(stream).push_back({{}, std::move(task)});
}

Mark MarkOf(cudaStream_t stream) { return {stream, stream->done + std::ssize(TasksOf(stream))}; }

void EnqueueWait(cudaStream_t stream, Mark mark) { TasksOf(stream).push_back({mark}); }

void Drain(cudaStream_t stream) {
  if (TasksOf(stream).empty()) return;
  DeviceMemory::Get().Open();
  for (cudaStream_t other : Streams()) {
    while (other != stream && !other->tasks.empty() && IsReached(other->tasks.front().awaited)) {
      RunTo({other, other->done + 1});
    }
  }
  RunTo(MarkOf(stream));
  DeviceMemory::Get().Close();
}

void DrainAllStreams() {
  for (cudaStream_t stream : Streams()) Drain(stream);
}

}  // namespace starmoe::cuda_host
