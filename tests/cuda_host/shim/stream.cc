#include "tests/cuda_host/shim/stream.h"

#include <set>
#include <utility>
#include <vector>

#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/memory.h"

// NOLINTNEXTLINE(readability-identifier-naming): cudaStream_t points to this.
struct CUstream_st {
  std::vector<std::function<void()>> tasks;
};

namespace starmoe::cuda_host {
namespace {

std::set<cudaStream_t>& Streams() {
  static auto* streams = new std::set<cudaStream_t>;  // Outlives back ends of static duration.
  return *streams;
}

// The default stream is refused too: it is not ordered with the back end's.
std::vector<std::function<void()>>& TasksOf(cudaStream_t stream) {
  Require(Streams().contains(stream), "use of a stream that the program did not create");
  return stream->tasks;
}

}  // namespace

cudaStream_t CreateStream() { return *Streams().insert(new CUstream_st).first; }

void DestroyStream(cudaStream_t stream) {
  Drain(stream);
  Streams().erase(stream);
  delete stream;
}

void Enqueue(cudaStream_t stream, std::function<void()> task) {
  TasksOf(stream).push_back(std::move(task));
}

void Drain(cudaStream_t stream) {
  if (TasksOf(stream).empty()) return;
  DeviceMemory::Get().Open();
  for (const auto& task : std::exchange(stream->tasks, {})) {
    BeginTask();
    task();
  }
  DeviceMemory::Get().Close();
}

void DrainAllStreams() {
  for (cudaStream_t stream : Streams()) Drain(stream);
}

}  // namespace starmoe::cuda_host
