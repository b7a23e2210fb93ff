#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/cuda/runtime.h"

namespace starmoe::cuda {

// Captures a stream's work and launches it as a CUDA graph. A graph is never replayed as it was:
// routers are ordinary host code, and rates and random draws change with the step. Each capture
// instead updates the arguments of an earlier graph, which is far cheaper than making one.
class Graphs {
 public:
  // Does nothing the first time for a name, when the libraries set themselves up.
  void Begin(const char* name, cudaStream_t stream);

  // Both end the capture, if there is one.
  void Launch();
  void Discard() noexcept;

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  // The cluster dimensions of each node, or zeros if it has none. A graph update is reported to
  // leave these as they were, without an error.
  using Outline = std::vector<std::array<unsigned, 3>>;

  static Outline OutlineOf(cudaGraph_t graph);
  cudaGraphExec_t ExecutableFor(cudaGraph_t graph, Outline outline);

  cudaStream_t capturing_ = nullptr;
  std::string name_;
  std::set<std::string> seen_;

  // A name has several graphs, as a step's first micro-batch and a logged step have more kernels.
  std::map<std::pair<std::string, Outline>, Executable> executables_;
};

}  // namespace starmoe::cuda
