#include "engine/cuda/attention.h"

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cuda/kernel_sets.h"

namespace starmoe::cuda {
namespace {

// Training has a few layouts, but evaluation may have one for each length of text.
constexpr size_t kMaxLayouts = 256;

std::array<View, 8> MatricesOf(const AttentionCall& call) {
  return {call.in.q,  call.in.k,   call.in.v,   call.out,
          call.d_out, call.d_in.q, call.d_in.k, call.d_in.v};
}

bool IsAligned(const AttentionCall& call) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(call.log_sum_exp.data);
  for (const View& view : MatricesOf(call)) {
    bits |= reinterpret_cast<uintptr_t>(view.data) | view.stride * SizeOf(view.dtype);
  }
  return bits % 16 == 0;
}

// What a fused kernel is compiled for. The strides of absent gradients are 0.
std::vector<int64_t> LayoutOf(const AttentionCall& call) {
  const AttentionShape& s = call.shape;
  std::vector<int64_t> layout = {s.batch,
                                 s.keys,
                                 s.heads,
                                 s.kv_heads,
                                 s.head_dim,
                                 call.causal(),
                                 std::bit_cast<int32_t>(s.scale)};
  for (const View& view : MatricesOf(call)) layout.push_back(view.stride);
  return layout;
}

// The shape that the batch would have if every sequence were as long as the longest.
AttentionShape Enclosing(const PackedShape& s) {
  return {s.batch(), s.longest, s.longest, s.heads, s.heads, s.head_dim};
}

class CudaAttention final : public AttentionKernels {
 public:
  CudaAttention(Device& device, AttentionCompiler compiler)
      : device_(device), compiler_(std::move(compiler)) {}

  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    Run({shape, in, out, log_sum_exp});
  }

  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    Run({shape, in, out, log_sum_exp, d_out, d_in});
  }

  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    RunPacked({Enclosing(shape), in, out, log_sum_exp, {}, {}, shape.starts}, dropout);
  }

  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    RunPacked({Enclosing(shape), in, out, log_sum_exp, d_out, d_in, shape.starts}, dropout);
  }

  void Rope(View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form) override {
    cuda::Rope(device_, x, head_dim, pairs, table, form);
  }

 private:
  void Run(const AttentionCall& call) {
    device_.NoteImplementation("");
    if (call.out.size() == 0) return;
    const FusedAttention* fused = FusedKernelFor(call);
    fused != nullptr ? (*fused)(call) : PlainAttention(device_, call);
    device_.NoteImplementation(fused != nullptr ? "cuDNN" : "plain");
  }

  // A library's dropout would not be ours. A lone text always has one length, but each length would
  // compile a kernel.
  void RunPacked(const AttentionCall& call, const DropoutMask& dropout) {
    const bool is_even =
        call.shape.batch > 1 && call.out.rows == call.shape.batch * call.shape.keys;
    if (is_even && dropout.rate == 0) return Run(call);
    cuda::PackedAttention(device_, dropout, call);
    device_.NoteImplementation(call.out.size() > 0 ? "plain" : "");
  }

  const FusedAttention* FusedKernelFor(const AttentionCall& call) {
    // In generation the keys grow at every call, and each would compile a kernel.
    const bool generating = call.shape.queries != call.shape.keys || call.shape.queries == 1;
    if (!compiler_ || call.out.dtype != DType::kBF16 || generating || call.shape.is_one_off)
      return nullptr;
    if (call.shape.first_keys || call.shape.sinks || call.shape.value_dim != call.shape.head_dim) {
      WarnOnce(call, "cuDNN is not used for windows, document masks, sinks or narrower values");
      return nullptr;
    }
    if (!IsAligned(call)) {
      WarnOnce(call, "its rows are not aligned to 16 bytes");
      return nullptr;
    }
    std::vector<int64_t> layout = LayoutOf(call);
    auto known = kernels_.find(layout);
    if (known == kernels_.end()) {
      if (kernels_.size() == kMaxLayouts) {
        device_.Synchronize();  // A kernel must outlive its runs.
        kernels_.clear();
      }
      known = kernels_.emplace(std::move(layout), CompileAndVerify(call)).first;
    }
    return known->second ? &known->second : nullptr;
  }

  // Returns an empty function if there is no kernel that passes the trial.
  FusedAttention CompileAndVerify(const AttentionCall& call) {
    device_.EndCapture();
    try {
      FusedAttention fused = compiler_(call);
      CompareWithPlainAttention(device_, fused, call);
      return fused;
    } catch (const Error& error) {
      Check(cudaStreamSynchronize(device_.Stream()),
            "a trial of cuDNN, which cuda.cudnn=false skips");
      WarnOnce(call, error.what());
      return nullptr;
    }
  }

  void WarnOnce(const AttentionCall& call, const std::string& reason) {
    if (!reasons_given_.insert(reason).second) return;
    Warn("attention over {} positions with heads of width {} uses the slower plain kernels: {}",
         call.shape.keys, call.shape.head_dim, reason);
  }

  Device& device_;
  AttentionCompiler compiler_;
  std::map<std::vector<int64_t>, FusedAttention> kernels_;
  std::set<std::string> reasons_given_;
};

}  // namespace

std::unique_ptr<AttentionKernels> NewAttentionKernels(Device& device, AttentionCompiler compiler) {
  return std::make_unique<CudaAttention>(device, std::move(compiler));
}

}  // namespace starmoe::cuda
