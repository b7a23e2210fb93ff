#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>

namespace starmoe::cuda_host {

// The order in which blocks, warps and lanes take their turns.
enum class ThreadOrder { kForward, kReverse };

// From STARMOE_THREAD_ORDER, which is `forward`, `reverse` or unset.
ThreadOrder ThreadOrderOfEnvironment();

// The pretended machine. Tests may change it, and read what was asked of it.
struct Machine {
  ThreadOrder order = ThreadOrderOfEnvironment();
  cudaError_t driver_status = cudaSuccess;
  int compute_capability = 90;
  bool cublas_has_algorithms = true;
  bool graphs_can_be_updated = true;
  unsigned cluster_blocks = 1;               // Of every node of a graph.
  std::chrono::seconds deadlock_after{120};  // Of waiting for another rank.

  int64_t downloads = 0;
  int64_t heuristic_queries = 0;
  int64_t stream_waits = 0;
  int64_t grouped_launches = 0;
  int64_t graphs_made = 0, graph_launches = 0;
};

Machine& TheMachine();

}  // namespace starmoe::cuda_host
