#include "tests/cuda_host/shim/stream.h"

#include <deque>
#include <optional>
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
  bool is_urgent = false;
  std::optional<starmoe::cuda_host::Tasks> captured;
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
  Require(!stream->captured, "a wait, an event or cudaFree while a stream is being captured");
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

void MarkAsUrgent(cudaStream_t stream) { stream->is_urgent = true; }
bool IsUrgent(cudaStream_t stream) { return Streams().contains(stream) && stream->is_urgent; }

void Enqueue(cudaStream_t stream, std::function<void()> task) {
  if (Streams().contains(stream) && stream->captured)
    return stream->captured->push_back(std::move(task));
  TasksOf(stream).push_back({{}, std::move(task)});
}

void BeginCapture(cudaStream_t stream) {
  TasksOf(stream);
  stream->captured.emplace();
}

Tasks EndCapture(cudaStream_t stream) {
  Require(stream->captured.has_value(), "the end of a capture that has not begun");
  return std::exchange(stream->captured, std::nullopt).value_or(Tasks());
}

Mark MarkOf(cudaStream_t stream) { return {stream, stream->done + std::ssize(TasksOf(stream))}; }

void EnqueueWait(cudaStream_t stream, Mark mark) { TasksOf(stream).push_back({mark}); }

void Drain(cudaStream_t stream) { DrainTo(MarkOf(stream)); }

void DrainTo(Mark mark) {
  if (IsReached(mark)) return;
  DeviceMemory::Get().Open();
  for (cudaStream_t other : Streams()) {
    while (other != mark.stream && !other->tasks.empty() &&
           IsReached(other->tasks.front().awaited)) {
      RunTo({other, other->done + 1});
    }
  }
  RunTo(mark);
  DeviceMemory::Get().Close();
}

void DrainAllStreams() {
  for (cudaStream_t stream : Streams()) Drain(stream);
}

}  // namespace starmoe::cuda_host
