#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <chrono>
#include <cstdint>

namespace starmoe::cuda_host {

// The order in which blocks, warps and lanes take their turns.
enum class ThreadOrder { kForward, kReverse };

// Reads STARMOE_THREAD_ORDER, which is `forward`, `reverse` or unset.
ThreadOrder ThreadOrderOfEnvironment();

// Faults of the libraries, planted to show that tools/gpu_check finds them. The first three spoil
// the experts' weight gradients, but spare the trial that CUTLASS must pass at start-up.
enum class PlantedFault {
  kNone,
  kZeroedGradients,
  kNegatedGradients,
  kOverwrittenGradients,  // A later micro-batch replaces the earlier ones'.
  kLostRank,              // Reductions leave out the last rank's gradients.
  kDeadRank,              // Rank 1 exits in its first reduction.
  kCutlassCrash,
};

// Reads STARMOE_PLANTED_FAULT, which is unset or a name such as `zeroed_gradients`.
PlantedFault PlantedFaultOfEnvironment();

// The pretended machine. Tests may change it, and read what was asked of it.
struct Machine {
  ThreadOrder order = ThreadOrderOfEnvironment();
  PlantedFault fault = PlantedFaultOfEnvironment();
  cudaError_t driver_status = cudaSuccess;
  int compute_capability = 90;
  int multiprocessors = 1;  // Small problems then go round the grid-stride loops.
  bool cublas_has_algorithms = true;
  bool cublas_algorithms_generalize = true;  // Whether one also fits other numbers of rows.
  bool graphs_can_be_updated = true;
  unsigned cluster_blocks = 1;               // The cluster size of every node of a graph.
  std::chrono::seconds deadlock_after{120};  // The longest wait for another rank.

  int64_t downloads = 0;
  int64_t heuristic_queries = 0;
  int64_t stream_waits = 0;  // Those for streams of high priority, which are NCCL's, do not count.
  int64_t launches = 0;      // This counts our kernels, cuBLASLt and memsets.
  std::array<int64_t, 4> launches_of_variant = {};
  int64_t grouped_launches = 0;
  int64_t graphs_made = 0, graph_launches = 0;
};

Machine& TheMachine();

}  // namespace starmoe::cuda_host
