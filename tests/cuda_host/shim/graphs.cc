// A graph is the list of tasks that a stream was given while it was being captured.

#include <cuda_runtime_api.h>

#include <algorithm>

#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/stream.h"

namespace host = starmoe::cuda_host;

// NOLINTBEGIN(readability-identifier-naming): the names are those of NVIDIA's header.

struct CUgraphNode_st {
  unsigned cluster_blocks = host::TheMachine().cluster_blocks;
};

struct CUgraph_st {
  host::Tasks tasks;
  CUgraphNode_st every_node;
};

struct CUgraphExec_st : CUgraph_st {};

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  host::Require(mode == cudaStreamCaptureModeRelaxed, "other modes of capture forbid cudaMalloc");
  host::BeginCapture(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  *pGraph = new CUgraph_st{host::EndCapture(stream)};
  return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* numNodes) {
  if (nodes != nullptr) std::fill_n(nodes, *numNodes, &graph->every_node);
  *numNodes = graph->tasks.size();
  return cudaSuccess;
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t /*node*/, cudaGraphNodeType* pType) {
  *pType = cudaGraphNodeTypeKernel;
  return cudaSuccess;
}

cudaError_t cudaGraphKernelNodeGetAttribute(cudaGraphNode_t hNode, cudaKernelNodeAttrID attr,
                                            cudaKernelNodeAttrValue* value_out) {
  host::Require(attr == cudaLaunchAttributeClusterDimension, "that attribute is not modelled");
  value_out->clusterDim = {hNode->cluster_blocks, 1, 1};
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  ++host::TheMachine().graphs_made;
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t hGraphExec, cudaGraph_t hGraph,
                                cudaGraphExecUpdateResultInfo* /*resultInfo*/) {
  if (!host::TheMachine().graphs_can_be_updated ||
      hGraphExec->tasks.size() != hGraph->tasks.size()) {
    return cudaErrorGraphExecUpdateFailure;
  }
  host::Require(hGraphExec->every_node.cluster_blocks == hGraph->every_node.cluster_blocks,
                "an update of a graph would keep its old clusters");
  hGraphExec->tasks = hGraph->tasks;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ++host::TheMachine().graph_launches;
  for (const auto& task : graphExec->tasks) host::Enqueue(stream, task);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
