#include "engine/backend/dry_run.h"

#include <algorithm>
#include <limits>

namespace starmoe {
namespace {

class DryRunBackend final : public Backend,
                            GemmKernels,
                            AttentionKernels,
                            NormKernels,
                            ElementwiseKernels,
                            EncoderKernels,
                            RoutingKernels,
                            LossKernels,
                            OptimizerKernels {
 public:
  DryRunBackend(bool native_bf16, int64_t logit_chunk_elements)
      : native_bf16_(native_bf16), chunk_(logit_chunk_elements) {}

  std::string Description() const override { return "dry run"; }
  bool HasNativeBf16() const override { return native_bf16_; }
  int64_t AvailableBytes() const override { return std::numeric_limits<int64_t>::max(); }
  int64_t LogitChunkElements() const override { return chunk_; }

  void* Allocate(int64_t) override { return &nowhere_; }
  void Free(void*, int64_t) noexcept override {}
  void Upload(const void*, void*, int64_t) override {}
  void Download(const void*, void* host, int64_t bytes) override {
    std::fill_n(static_cast<std::byte*>(host), bytes, std::byte{0});
  }
  void Synchronize() override {}

  GemmKernels& gemm() override { return *this; }
  AttentionKernels& attention() override { return *this; }
  NormKernels& norm() override { return *this; }
  ElementwiseKernels& elementwise() override { return *this; }
  EncoderKernels& encoder() override { return *this; }
  RoutingKernels& routing() override { return *this; }
  LossKernels& loss() override { return *this; }
  OptimizerKernels& optimizer() override { return *this; }

 private:
  void Gemm(View, Transposed, View, Transposed, View, Write) override {}
  void GroupedGemm(View, View, Transposed, const Groups&, View) override {}
  void GroupedOuterProduct(View, View, const Groups&, View, Write) override {}
  void Attention(const AttentionShape&, const Qkv&, View, View) override {}
  void AttentionBackward(const AttentionShape&, const Qkv&, View, View, View, const Qkv&) override {
  }
  void PackedAttention(const PackedShape&, const Qkv&, const DropoutMask&, View, View) override {}
  void PackedAttentionBackward(const PackedShape&, const Qkv&, const DropoutMask&, View, View, View,
                               const Qkv&) override {}
  void Rope(View, View, Transposed) override {}
  void RmsNorm(View, View, float, View, View) override {}
  void AddRmsNorm(View, View, View, View, float, View, View) override {}
  void RmsNormBackward(View, View, View, View, View, Write, View) override {}
  void LayerNorm(View, View, View, float, View, View) override {}
  void LayerNormBackward(View, View, View, View, View, Write, View, View) override {}
  void AddBias(View, View, View) override {}
  void SumRows(View, View, View, Write) override {}
  void Gelu(View, View, View) override {}
  void GeluBackward(View, View, View, View) override {}
  void Dropout(View, const DropoutMask&, DropUnit, View, View) override {}
  void ExtractPatches(View, int64_t, const PixelScale&, View) override {}
  void Copy(View, View, Write) override {}
  void Add(View, View, View) override {}
  void SwiGlu(View, View, View) override {}
  void SwiGluBackward(View, View, View, View) override {}
  void Fill(View, float) override {}
  void Draw(const Noise&, View, View, View) override {}
  void Unary(UnaryOp, View, View) override {}
  void Binary(BinaryOp, View, View, View) override {}
  void Reduce(ReduceOp, View, View) override {}
  void Softmax(View, View, View) override {}
  void Tril(View, View) override {}
  void TopK(View, int64_t, View) override {}
  void TopKOfColumns(View, int64_t, View) override {}
  void BuildPlan(View, const PlanViews&) override {}
  void GatherRows(View, View, View, View) override {}
  void ScatterAddRows(View, View, View) override {}
  void Combine(View, View, View, View, Write) override {}
  void CombineBackward(View, View, View, View, View, View) override {}
  void CrossEntropy(View, View, float, View) override {}
  void AddSquares(View, View) override {}
  void AdamW(const AdamWStep&, View, View, View, View, View, View) override {}

  bool native_bf16_;
  int64_t chunk_;
  std::byte nowhere_{};
};

}  // namespace

std::unique_ptr<Backend> NewDryRunBackend(bool native_bf16, int64_t logit_chunk_elements) {
  return std::make_unique<DryRunBackend>(native_bf16, logit_chunk_elements);
}

}  // namespace starmoe
