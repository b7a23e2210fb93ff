// The only file that includes cuDNN's frontend, which is slow to compile.

#include "engine/cuda/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <cmath>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>

#include "engine/base/error.h"

namespace starmoe::cuda {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;

// These ids bind a graph's tensors to memory.
enum TensorId : int64_t { kQ = 1, kK, kV, kOut, kLogSumExp, kDOut, kDQ, kDK, kDV };

void Check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  Fail(ErrorCode::kInternal, "cuDNN failed in {}: {}", call, cudnnGetErrorString(status));
}

void Check(const frontend::error_t& status, ErrorCode code = ErrorCode::kInternal) {
  if (status.is_bad()) Fail(code, "cuDNN says: {}", status.err_msg);
}

// cuDNN takes extents and strides in the order batch, head, position, dimension.
Tensor_attributes& DescribeHeads(Tensor_attributes& tensor, TensorId id,
                                 const AttentionShape& shape, View view) {
  return tensor.set_uid(id)
      .set_dim({shape.batch, view.cols / shape.head_dim, shape.keys, shape.head_dim})
      .set_stride({shape.keys * view.stride, shape.head_dim, view.stride, 1});
}

Tensor_attributes& DescribeLogSumExp(Tensor_attributes& tensor, const AttentionShape& shape) {
  return tensor.set_uid(kLogSumExp)
      .set_data_type(frontend::DataType_t::FLOAT)
      .set_dim({shape.batch, shape.heads, shape.queries, 1})
      .set_stride({shape.heads * shape.queries, shape.queries, 1, 1});
}

void AddAttention(Graph& graph, const AttentionCall& call) {
  const auto input = [&](TensorId id, View view) {
    Tensor_attributes tensor;
    return graph.tensor(DescribeHeads(tensor, id, call.shape, view));
  };
  const auto output = [&](Tensor_attributes& tensor, TensorId id, View view) {
    DescribeHeads(tensor, id, call.shape, view).set_output(true);
  };
  const auto q = input(kQ, call.in.q);
  const auto k = input(kK, call.in.k);
  const auto v = input(kV, call.in.v);
  const float scale = call.shape.scale;

  if (!call.backward()) {
    const auto [out, log_sum_exp] = graph.sdpa(q, k, v,
                                               frontend::graph::SDPA_attributes()
                                                   .set_generate_stats(true)
                                                   .set_causal_mask(call.causal())
                                                   .set_attn_scale(scale));
    output(*out, kOut, call.out);
    DescribeLogSumExp(*log_sum_exp, call.shape).set_output(true);
    return;
  }
  Tensor_attributes log_sum_exp;
  const auto [d_q, d_k, d_v] =
      graph.sdpa_backward(q, k, v, input(kOut, call.out), input(kDOut, call.d_out),
                          graph.tensor(DescribeLogSumExp(log_sum_exp, call.shape)),
                          frontend::graph::SDPA_backward_attributes()
                              .set_causal_mask(call.causal())
                              .set_attn_scale(scale));
  output(*d_q, kDQ, call.d_in.q);
  output(*d_k, kDK, call.d_in.k);
  output(*d_v, kDV, call.d_in.v);
}

std::shared_ptr<Graph> ValidGraph(const AttentionCall& call, int compute_capability) {
  // It takes very negative scores to show this fault, so a trial would miss it.
  if (call.backward() && call.shape.keys % 128 == 64) {
    Fail(ErrorCode::kUnimplemented,
         "cuDNN's backward pass is reported to give NaN at lengths that are odd multiples of 64");
  }
  // Here the frontend adds a padding mask, which it uploads from memory that is gone by the time a
  // captured graph runs.
  if (call.backward() && call.shape.keys % 128 != 0 && cudnnGetVersion() < 91501) {
    Fail(ErrorCode::kUnimplemented,
         "before 9.15.1, cuDNN's backward pass needs a length that is a multiple of 128");
  }
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(frontend::DataType_t::BFLOAT16)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT)
      .set_sm_version(compute_capability);
  AddAttention(*graph, call);
  Check(graph->validate(), ErrorCode::kUnimplemented);
  return graph;
}

std::unordered_map<int64_t, void*> AddressesOf(const AttentionCall& call) {
  std::unordered_map<int64_t, void*> addresses = {{kQ, call.in.q.data},
                                                  {kK, call.in.k.data},
                                                  {kV, call.in.v.data},
                                                  {kOut, call.out.data},
                                                  {kLogSumExp, call.log_sum_exp.data}};
  if (call.backward()) {
    addresses.insert({{kDOut, call.d_out.data},
                      {kDQ, call.d_in.q.data},
                      {kDK, call.d_in.k.data},
                      {kDV, call.d_in.v.data}});
  }
  return addresses;
}

class CudnnCompiler {
 public:
  explicit CudnnCompiler(Device& device) : device_(device) {}

  FusedAttention Compile(const AttentionCall& call) {
    const std::shared_ptr<Graph> graph = ValidGraph(call, device_.compute_capability());
    Check(graph->build_operation_graph(Handle()), ErrorCode::kUnimplemented);
    Check(graph->create_execution_plans({frontend::HeurMode_t::A}), ErrorCode::kUnimplemented);
    Check(graph->check_support(), ErrorCode::kUnimplemented);
    Check(graph->build_plans(), ErrorCode::kUnimplemented);
    int64_t workspace_bytes = 0;
    Check(graph->get_workspace_size(workspace_bytes));
    return [this, graph, workspace_bytes](const AttentionCall& arguments) {
      auto addresses = AddressesOf(arguments);
      Check(graph->execute(Handle(), addresses, device_.Scratch(workspace_bytes)));
    };
  }

 private:
  // The handle is made on first use, so an fp32 run never makes one.
  cudnnHandle_t Handle() {
    cudaStream_t stream = device_.Stream();
    if (!handle_) {
      cudnnHandle_t handle = nullptr;
      Check(cudnnCreate(&handle), "cudnnCreate");
      Owned<cudnnHandle_t, cudnnDestroy> owned(handle);
      Check(cudnnSetStream(handle, stream), "cudnnSetStream");
      handle_ = std::move(owned);
    }
    return handle_.get();
  }

  Device& device_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace

AttentionCompiler NewCudnnCompiler(Device& device) {
  return [compiler = std::make_shared<CudnnCompiler>(device)](const AttentionCall& call) {
    try {
      return compiler->Compile(call);
    } catch (const frontend::cudnnException& error) {
      Fail(ErrorCode::kUnimplemented, "cuDNN says: {}", error.what());
    }
  };
}

void ValidateForCudnn(const AttentionCall& call, int compute_capability) {
  ValidGraph(call, compute_capability);
}

}  // namespace starmoe::cuda
