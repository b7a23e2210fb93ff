#include "engine/backend/watched.h"

#include <initializer_list>
#include <utility>

namespace starmoe {
namespace {

double BytesOf(std::initializer_list<View> views) {
  double bytes = 0;
  for (const View& view : views) bytes += static_cast<double>(view.size() * SizeOf(view.dtype));
  return bytes;
}

// A kernel that passes once over each operand. One that is read and written is listed twice.
KernelCall PassOver(const char* name, std::initializer_list<View> operands, View used_rows = {}) {
  const View& first = *operands.begin();
  return {.name = name,
          .dtype = first.dtype,
          .sizes = {first.rows, first.cols},
          .bytes = BytesOf(operands),
          .rows = first.rows,
          .used_rows = used_rows};
}

KernelCall MatMulCall(const char* name, View a, Transposed a_form, Transposed b_form, View c) {
  constexpr const char* kForms[2][2] = {{"NN", "NT"}, {"TN", "TT"}};
  const int64_t depth = a_form == Transposed::kYes ? a.rows : a.cols;
  return {name,
          a.dtype,
          {c.rows, c.cols, depth},
          kForms[static_cast<int>(a_form)][static_cast<int>(b_form)],
          2.0 * static_cast<double>(c.size()) * static_cast<double>(depth)};
}

// `whole` describes all the groups as one matmul over the rows of `a`.
KernelCall InGroups(KernelCall whole, View a, const Groups& groups) {
  whole.sizes.insert(whole.sizes.begin(), groups.count());
  whole.rows = a.rows;
  whole.used_rows = groups.offsets.Columns(groups.count(), 1);
  return whole;
}

// Forward has two matmuls and backward four, over the scores that the mask leaves.
KernelCall CausalCall(const char* name, int matmuls, const AttentionShape& s, const Qkv& in) {
  return {name,
          in.q.dtype,
          {s.batch, s.heads, s.kv_heads, s.keys, s.head_dim},
          "",
          1.0 * matmuls * s.batch * s.heads * s.head_dim * s.queries * (2 * s.keys - s.queries)};
}

// The lengths are on the device, so the arithmetic is known only if all are the longest.
KernelCall PackedCall(const char* name, int matmuls, const PackedShape& s, const Qkv& in) {
  const bool equal_lengths = in.q.rows == s.batch() * s.longest;
  return {name,
          in.q.dtype,
          {s.batch(), s.heads, s.heads, s.longest, s.head_dim},
          "",
          equal_lengths ? 2.0 * matmuls * in.q.size() * s.longest : 0};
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
  std::unique_ptr<Timeline> NewTimeline() override { return inner_->NewTimeline(); }
  const char* LastImplementation() const override { return inner_->LastImplementation(); }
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
    watcher_.End(call, "");
  }

  void WatchChoice(const KernelCall& call, const auto& kernel) {
    watcher_.Begin(call);
    kernel();
    watcher_.End(call, inner_->LastImplementation());
  }

  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    WatchChoice(MatMulCall(__func__, a, a_form, b_form, c),
                [&] { inner_->gemm().Gemm(a, a_form, b, b_form, c, write); });
  }
  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    WatchChoice(InGroups(MatMulCall(__func__, a, Transposed::kNo, b_form, c), a, groups),
                [&] { inner_->gemm().GroupedGemm(a, b, b_form, groups, c); });
  }
  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    const View one = c.Rows(0, a.cols);
    WatchChoice(
        InGroups(MatMulCall(__func__, a, Transposed::kYes, Transposed::kNo, one), a, groups),
        [&] { inner_->gemm().GroupedOuterProduct(a, b, groups, c, write); });
  }

  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    WatchChoice(CausalCall(__func__, 2, shape, in),
                [&] { inner_->attention().Attention(shape, in, out, log_sum_exp); });
  }
  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    WatchChoice(CausalCall(__func__, 4, shape, in), [&] {
      inner_->attention().AttentionBackward(shape, in, out, log_sum_exp, d_out, d_in);
    });
  }
  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    Watch(PackedCall(__func__, 2, shape, in),
          [&] { inner_->attention().PackedAttention(shape, in, dropout, out, log_sum_exp); });
  }
  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    Watch(PackedCall(__func__, 4, shape, in), [&] {
      inner_->attention().PackedAttentionBackward(shape, in, dropout, out, log_sum_exp, d_out,
                                                  d_in);
    });
  }
  void Rope(View x, View table, Transposed form) override {
    Watch(PassOver(__func__, {x, x}), [&] { inner_->attention().Rope(x, table, form); });
  }

  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    Watch(PassOver(__func__, {x, y}),
          [&] { inner_->norm().RmsNorm(x, weight, eps, y, inverse_rms); });
  }
  void AddRmsNorm(View a, View b, View sum, View weight, float eps, View y,
                  View inverse_rms) override {
    Watch(PassOver(__func__, {a, b, sum, y}),
          [&] { inner_->norm().AddRmsNorm(a, b, sum, weight, eps, y, inverse_rms); });
  }
  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    Watch(PassOver(__func__, {x, d_y, d_x}), [&] {
      inner_->norm().RmsNormBackward(x, weight, inverse_rms, d_y, d_x, d_x_write, d_weight);
    });
  }
  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    Watch(PassOver(__func__, {x, y}),
          [&] { inner_->norm().LayerNorm(x, weight, bias, eps, y, moments); });
  }
  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    Watch(PassOver(__func__, {x, d_y, d_x}), [&] {
      inner_->norm().LayerNormBackward(x, weight, moments, d_y, d_x, d_x_write, d_weight, d_bias);
    });
  }

  void AddBias(View x, View bias, View offsets) override {
    Watch(PassOver(__func__, {x, x}), [&] { inner_->encoder().AddBias(x, bias, offsets); });
  }
  void SumRows(View x, View offsets, View sums, Write write) override {
    Watch(PassOver(__func__, {x}), [&] { inner_->encoder().SumRows(x, offsets, sums, write); });
  }
  void Gelu(View x, View y, View used_rows) override {
    Watch(PassOver(__func__, {x, y}, used_rows), [&] { inner_->encoder().Gelu(x, y, used_rows); });
  }
  void GeluBackward(View x, View d_y, View d_x, View used_rows) override {
    Watch(PassOver(__func__, {x, d_y, d_x}, used_rows),
          [&] { inner_->encoder().GeluBackward(x, d_y, d_x, used_rows); });
  }
  void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) override {
    Watch(PassOver(__func__, {x, y}, used_rows),
          [&] { inner_->encoder().Dropout(x, mask, unit, y, used_rows); });
  }
  void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) override {
    Watch(PassOver(__func__, {y, pixels}),
          [&] { inner_->encoder().ExtractPatches(pixels, patch, scale, y); });
  }

  void Copy(View from, View to, Write write) override {
    Watch(PassOver(__func__, {from, to}), [&] { inner_->elementwise().Copy(from, to, write); });
  }
  void Add(View a, View b, View y) override {
    Watch(PassOver(__func__, {a, b, y}), [&] { inner_->elementwise().Add(a, b, y); });
  }
  void SwiGlu(View gate_up, View y, View used_rows) override {
    Watch(PassOver(__func__, {gate_up, y}, used_rows),
          [&] { inner_->elementwise().SwiGlu(gate_up, y, used_rows); });
  }
  void SwiGluBackward(View gate_up, View d_y, View d_gate_up, View used_rows) override {
    Watch(PassOver(__func__, {gate_up, d_y, d_gate_up}, used_rows),
          [&] { inner_->elementwise().SwiGluBackward(gate_up, d_y, d_gate_up, used_rows); });
  }
  void Fill(View y, float value) override {
    Watch(PassOver(__func__, {y}), [&] { inner_->elementwise().Fill(y, value); });
  }
  void Draw(const Noise& noise, View sequence, View position, View y) override {
    Watch(PassOver(__func__, {y}),
          [&] { inner_->elementwise().Draw(noise, sequence, position, y); });
  }
  void Unary(UnaryOp op, View x, View y) override {
    Watch(PassOver(__func__, {x, y}), [&] { inner_->elementwise().Unary(op, x, y); });
  }
  void Binary(BinaryOp op, View a, View b, View y) override {
    Watch(PassOver(__func__, {y, a, b}), [&] { inner_->elementwise().Binary(op, a, b, y); });
  }
  void Reduce(ReduceOp op, View x, View y) override {
    Watch(PassOver(__func__, {x, y}), [&] { inner_->elementwise().Reduce(op, x, y); });
  }
  void Softmax(View x, View y, View log_sum_exp) override {
    Watch(PassOver(__func__, {x, y}), [&] { inner_->elementwise().Softmax(x, y, log_sum_exp); });
  }
  void Tril(View x, View y) override {
    Watch(PassOver(__func__, {x, y}), [&] { inner_->elementwise().Tril(x, y); });
  }

  void TopK(View scores, int64_t k, View mask) override {
    Watch(PassOver(__func__, {scores, mask}), [&] { inner_->routing().TopK(scores, k, mask); });
  }
  void TopKOfColumns(View scores, int64_t k, View mask) override {
    Watch(PassOver(__func__, {scores, mask}),
          [&] { inner_->routing().TopKOfColumns(scores, k, mask); });
  }
  void BuildPlan(View mask, const PlanViews& plan) override {
    Watch(PassOver(__func__, {mask, plan.row_of, plan.token_of_row}),
          [&] { inner_->routing().BuildPlan(mask, plan); });
  }
  void GatherRows(View x, View index, View y, View used_rows) override {
    Watch(PassOver(__func__, {y, y}, used_rows),
          [&] { inner_->routing().GatherRows(x, index, y, used_rows); });
  }
  void ScatterAddRows(View x, View index, View y) override {
    Watch(PassOver(__func__, {x, x, x}), [&] { inner_->routing().ScatterAddRows(x, index, y); });
  }
  void Combine(View x, View row_of, View weights, View y, Write write) override {
    Watch(PassOver(__func__, {x, y}),
          [&] { inner_->routing().Combine(x, row_of, weights, y, write); });
  }
  void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                       View d_weights) override {
    Watch(PassOver(__func__, {x, d_y, d_x}),
          [&] { inner_->routing().CombineBackward(x, row_of, weights, d_y, d_x, d_weights); });
  }

  void CrossEntropy(View logits, View targets, float gradient_scale, View losses) override {
    Watch(PassOver(__func__, {logits, logits}),
          [&] { inner_->loss().CrossEntropy(logits, targets, gradient_scale, losses); });
  }

  void AddSquares(View x, View total) override {
    Watch(PassOver(__func__, {x}), [&] { inner_->optimizer().AddSquares(x, total); });
  }
  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    Watch(PassOver(__func__, {weight, weight, gradient, mean, mean, variance, variance, rounded}),
          [&] {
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
