#include "engine/backend/watched.h"

#include <utility>

namespace starmoe {
namespace {

View UsedRows(const Groups& groups) { return groups.offsets.Columns(groups.count(), 1); }

// Two products, over the scores that the mask leaves.
double Flops(const AttentionShape& s) {
  return 2.0 * s.batch * s.heads * s.head_dim * s.queries * (2 * s.keys - s.queries);
}

class WatchedBackend final : public Backend,
                             GemmKernels,
                             AttentionKernels,
                             NormKernels,
                             EncoderKernels,
                             ElementwiseKernels,
                             RoutingKernels,
                             LossKernels,
                             OptimizerKernels {
 public:
  WatchedBackend(std::unique_ptr<Backend> inner, KernelWatcher& watcher)
      : inner_(std::move(inner)), watcher_(watcher) {}

  std::string Description() const override { return inner_->Description(); }
  bool HasNativeBf16() const override { return inner_->HasNativeBf16(); }
  int64_t AvailableBytes() const override { return inner_->AvailableBytes(); }
  int64_t LogitChunkElements() const override { return inner_->LogitChunkElements(); }
  std::string Transport() const override { return inner_->Transport(); }

  void* Allocate(int64_t bytes) override { return inner_->Allocate(bytes); }
  void Free(void* data, int64_t bytes) noexcept override { inner_->Free(data, bytes); }
  void Upload(const void* host, void* device, int64_t bytes) override {
    inner_->Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    inner_->Download(device, host, bytes);
  }
  std::function<void()> StartDownload(const void* device, void* host, int64_t bytes) override {
    return inner_->StartDownload(device, host, bytes);
  }
  void Synchronize() override { inner_->Synchronize(); }
  void RunPhase(const char* name, const std::function<void()>& work) override {
    inner_->RunPhase(name, work);
  }
  void LibraryGemm(View a, View b, Transposed b_form, View c) override {
    inner_->LibraryGemm(a, b, b_form, c);
  }
  std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) override {
    return inner_->NewCommunicator(ranks);
  }

  GemmKernels& gemm() override { return *this; }
  AttentionKernels& attention() override { return *this; }
  NormKernels& norm() override { return *this; }
  EncoderKernels& encoder() override { return *this; }
  ElementwiseKernels& elementwise() override { return *this; }
  RoutingKernels& routing() override { return *this; }
  LossKernels& loss() override { return *this; }
  OptimizerKernels& optimizer() override { return *this; }

 private:
  void Watch(const KernelCall& call, const auto& kernel) {
    watcher_.Begin(call);
    kernel();
    watcher_.End();
  }

  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    Watch({__func__, 2.0 * a.size() * c.cols},
          [&] { inner_->gemm().Gemm(a, a_form, b, b_form, c, write); });
  }
  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    Watch({__func__, 2.0 * a.cols * c.cols, UsedRows(groups)},
          [&] { inner_->gemm().GroupedGemm(a, b, b_form, groups, c); });
  }
  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    Watch({__func__, 2.0 * a.cols * b.cols, UsedRows(groups)},
          [&] { inner_->gemm().GroupedOuterProduct(a, b, groups, c, write); });
  }

  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    Watch({__func__, Flops(shape)},
          [&] { inner_->attention().Attention(shape, in, out, log_sum_exp); });
  }
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    Watch({__func__, 2 * Flops(shape)},
          [&] { inner_->attention().AttentionBackward(shape, in, out, log_sum_exp, d_out, d_in); });
  }
  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    Watch({__func__},
          [&] { inner_->attention().PackedAttention(shape, in, dropout, out, log_sum_exp); });
  }
  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    Watch({__func__}, [&] {
      inner_->attention().PackedAttentionBackward(shape, in, dropout, out, log_sum_exp, d_out,
                                                  d_in);
    });
  }
  void Rope(View x, View table, Transposed form) override {
    Watch({__func__}, [&] { inner_->attention().Rope(x, table, form); });
  }

  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    Watch({__func__}, [&] { inner_->norm().RmsNorm(x, weight, eps, y, inverse_rms); });
  }
  void AddRmsNorm(View a, View b, View sum, View weight, float eps, View y,
                  View inverse_rms) override {
    Watch({__func__}, [&] { inner_->norm().AddRmsNorm(a, b, sum, weight, eps, y, inverse_rms); });
  }
  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    Watch({__func__}, [&] {
      inner_->norm().RmsNormBackward(x, weight, inverse_rms, d_y, d_x, d_x_write, d_weight);
    });
  }
  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    Watch({__func__}, [&] { inner_->norm().LayerNorm(x, weight, bias, eps, y, moments); });
  }
  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    Watch({__func__}, [&] {
      inner_->norm().LayerNormBackward(x, weight, moments, d_y, d_x, d_x_write, d_weight, d_bias);
    });
  }

  void AddBias(View x, View bias, View offsets) override {
    Watch({__func__}, [&] { inner_->encoder().AddBias(x, bias, offsets); });
  }
  void SumRows(View x, View offsets, View sums, Write write) override {
    Watch({__func__}, [&] { inner_->encoder().SumRows(x, offsets, sums, write); });
  }
  void Gelu(View x, View y, View used_rows) override {
    Watch({__func__}, [&] { inner_->encoder().Gelu(x, y, used_rows); });
  }
  void GeluBackward(View x, View d_y, View d_x, View used_rows) override {
    Watch({__func__}, [&] { inner_->encoder().GeluBackward(x, d_y, d_x, used_rows); });
  }
  void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) override {
    Watch({__func__}, [&] { inner_->encoder().Dropout(x, mask, unit, y, used_rows); });
  }
  void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) override {
    Watch({__func__}, [&] { inner_->encoder().ExtractPatches(pixels, patch, scale, y); });
  }

  void Copy(View from, View to, Write write) override {
    Watch({__func__}, [&] { inner_->elementwise().Copy(from, to, write); });
  }
  void Add(View a, View b, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Add(a, b, y); });
  }
  void SwiGlu(View gate_up, View y, View used_rows) override {
    Watch({__func__}, [&] { inner_->elementwise().SwiGlu(gate_up, y, used_rows); });
  }
  void SwiGluBackward(View gate_up, View d_y, View d_gate_up, View used_rows) override {
    Watch({__func__},
          [&] { inner_->elementwise().SwiGluBackward(gate_up, d_y, d_gate_up, used_rows); });
  }
  void Fill(View y, float value) override {
    Watch({__func__}, [&] { inner_->elementwise().Fill(y, value); });
  }
  void Draw(const Noise& noise, View sequence, View position, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Draw(noise, sequence, position, y); });
  }
  void Unary(UnaryOp op, View x, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Unary(op, x, y); });
  }
  void Binary(BinaryOp op, View a, View b, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Binary(op, a, b, y); });
  }
  void Reduce(ReduceOp op, View x, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Reduce(op, x, y); });
  }
  void Softmax(View x, View y, View log_sum_exp) override {
    Watch({__func__}, [&] { inner_->elementwise().Softmax(x, y, log_sum_exp); });
  }
  void Tril(View x, View y) override {
    Watch({__func__}, [&] { inner_->elementwise().Tril(x, y); });
  }

  void TopK(View scores, int64_t k, View mask) override {
    Watch({__func__}, [&] { inner_->routing().TopK(scores, k, mask); });
  }
  void TopKOfColumns(View scores, int64_t k, View mask) override {
    Watch({__func__}, [&] { inner_->routing().TopKOfColumns(scores, k, mask); });
  }
  void BuildPlan(View mask, const PlanViews& plan) override {
    Watch({__func__}, [&] { inner_->routing().BuildPlan(mask, plan); });
  }
  void GatherRows(View x, View index, View y, View used_rows) override {
    Watch({__func__}, [&] { inner_->routing().GatherRows(x, index, y, used_rows); });
  }
  void ScatterAddRows(View x, View index, View y) override {
    Watch({__func__}, [&] { inner_->routing().ScatterAddRows(x, index, y); });
  }
  void Combine(View x, View row_of, View weights, View y, Write write) override {
    Watch({__func__}, [&] { inner_->routing().Combine(x, row_of, weights, y, write); });
  }
  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    Watch({__func__},
          [&] { inner_->routing().CombineBackward(x, row_of, weights, d_y, d_x, d_weights); });
  }

  void CrossEntropy(View logits, View targets, float gradient_scale, View losses) override {
    Watch({__func__},
          [&] { inner_->loss().CrossEntropy(logits, targets, gradient_scale, losses); });
  }

  void AddSquares(View x, View total) override {
    Watch({__func__}, [&] { inner_->optimizer().AddSquares(x, total); });
  }
  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    Watch({__func__}, [&] {
      inner_->optimizer().AdamW(step, squares, gradient, mean, variance, weight, rounded);
    });
  }

  std::unique_ptr<Backend> inner_;
  KernelWatcher& watcher_;
};

}  // namespace

std::unique_ptr<Backend> Watched(std::unique_ptr<Backend> backend, KernelWatcher& watcher) {
  return std::make_unique<WatchedBackend>(std::move(backend), watcher);
}

}  // namespace starmoe
