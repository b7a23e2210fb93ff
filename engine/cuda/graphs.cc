#include "engine/cuda/graphs.h"

namespace starmoe::cuda {

void Graphs::Begin(const char* name, cudaStream_t stream) {
  if (seen_.insert(name).second) return;
  // The relaxed mode lets the allocator ask for memory meanwhile.
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  capturing_ = stream;
  name_ = name;
}

void Graphs::Launch() {
  if (capturing_ == nullptr) return;
  cudaStream_t stream = std::exchange(capturing_, nullptr);
  cudaGraph_t graph = nullptr;
  Check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
  const Owned<cudaGraph_t, cudaGraphDestroy> owned(graph);
  Outline outline = OutlineOf(graph);
  if (outline.empty()) return;
  Check(cudaGraphLaunch(ExecutableFor(graph, std::move(outline)), stream), "cudaGraphLaunch");
}

void Graphs::Discard() noexcept {
  if (capturing_ == nullptr) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(std::exchange(capturing_, nullptr), &graph) == cudaSuccess) {
    cudaGraphDestroy(graph);
  }
}

Graphs::Outline Graphs::OutlineOf(cudaGraph_t graph) {
  size_t count = 0;
  Check(cudaGraphGetNodes(graph, nullptr, &count), "cudaGraphGetNodes");
  if (count == 0) return {};
  std::vector<cudaGraphNode_t> nodes(count);
  Check(cudaGraphGetNodes(graph, nodes.data(), &count), "cudaGraphGetNodes");
  Outline outline(count);
  for (size_t i = 0; i < count; ++i) {
    cudaGraphNodeType type{};
    Check(cudaGraphNodeGetType(nodes[i], &type), "cudaGraphNodeGetType");
    if (type != cudaGraphNodeTypeKernel) continue;
    cudaKernelNodeAttrValue value{};
    Check(cudaGraphKernelNodeGetAttribute(nodes[i], cudaLaunchAttributeClusterDimension, &value),
          "cudaGraphKernelNodeGetAttribute");
    outline[i] = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  }
  return outline;
}

// Neither updating nor destroying an executable disturbs a launch of it that is under way.
cudaGraphExec_t Graphs::ExecutableFor(cudaGraph_t graph, Outline outline) {
  constexpr size_t kMostExecutables = 64;
  if (executables_.size() > kMostExecutables) executables_.clear();
  Executable& executable = executables_[{name_, std::move(outline)}];
  if (executable) {
    cudaGraphExecUpdateResultInfo outcome;
    const cudaError_t status = cudaGraphExecUpdate(executable.get(), graph, &outcome);
    if (status != cudaErrorGraphExecUpdateFailure) {
      Check(status, "cudaGraphExecUpdate");
      return executable.get();
    }
    cudaGetLastError();  // Clears it, or a library would take it for its own.
  }
  cudaGraphExec_t fresh = nullptr;
  Check(cudaGraphInstantiate(&fresh, graph, 0), "cudaGraphInstantiate");
  executable.reset(fresh);
  return fresh;
}

}  // namespace starmoe::cuda
