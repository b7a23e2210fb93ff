// torch.optim.Muon with adjust_lr_fn="match_rms_adamw" for the blocks' matrices, and AdamW for the
// rest. Matrices of one shape are orthogonalised together, by the experts' grouped matmuls and in
// the model's compute type.

#include <algorithm>
#include <cmath>

#include "engine/optim/adamw.h"

namespace starmoe {
namespace {

constexpr int kNewtonSchulzIterations = 5;

// `count` matrices [rows, cols], one above the other.
class MatrixStack {
 public:
  MatrixStack(Device& device, int64_t count, int64_t rows, int64_t cols)
      : count_(count),
        rows_(rows),
        cols_(cols),
        side_(std::min(rows, cols)),
        matrices_(device, count, rows),
        grams_(device, count, side_) {}

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t count() const { return count_; }

  // Brings the singular values of each matrix in x, which must be at most 1, near to 1.
  Tensor Orthogonalize(Tensor x, Products products) {
    Backend& backend = x.backend();
    GemmKernels& gemm = backend.gemm(products);
    const Tensor gram = Tensor::Empty(x.device(), {count_ * side_, side_}, x.dtype());
    const Tensor factor = gram.EmptyLike();
    Tensor next = x.EmptyLike();
    for (int i = 0; i < kNewtonSchulzIterations; ++i, std::swap(x, next)) {
      FormGram(gemm, x, gram);
      gemm.GroupedGemm(gram.view(), gram.view(), Transposed::kNo, grams_.groups(), factor.view());
      backend.optimizer().NewtonSchulzFactor(gram.view(), factor.view());
      const bool is_wide = rows_ <= cols_;
      gemm.GroupedGemm((is_wide ? factor : x).view(), (is_wide ? x : factor).view(),
                       Transposed::kNo, matrices_.groups(), next.view());
    }
    return x;
  }

 private:
  // Groups that have the same number of rows.
  struct EvenGroups {
    EvenGroups(Device& device, int64_t count, int64_t rows) {
      for (int64_t g = 0; g <= count; ++g) on_host.push_back(static_cast<int32_t>(g * rows));
      offsets = Tensor::FromInts(device, on_host);
    }

    Groups groups() { return {offsets.view(), &on_host}; }

    std::vector<int32_t> on_host;
    Tensor offsets;
  };

  // Forms the smaller of X X^T and X^T X.
  void FormGram(GemmKernels& gemm, const Tensor& x, const Tensor& gram) {
    if (rows_ <= cols_) {
      return gemm.GroupedGemm(x.view(), x.view(), Transposed::kYes, matrices_.groups(),
                              gram.view());
    }
    const bool is_fp32 = x.dtype() == DType::kF32;
    const Tensor sums = is_fp32 ? gram : Tensor::Empty(x.device(), gram.shape());
    gemm.GroupedOuterProduct(x.view(), x.view(), matrices_.groups(), sums.view(), Write::kReplace);
    if (!is_fp32) gram.Assign(sums);
  }

  int64_t count_, rows_, cols_, side_;
  EvenGroups matrices_, grams_;
};

class Muon final : public Optimizer {
 public:
  Muon(double momentum, double clip_norm, const Parameters& parameters,
       std::unique_ptr<Optimizer> rest)
      : momentum_(momentum),
        clip_norm_(clip_norm),
        products_(ProductsOf(parameters.precision())),
        rest_(std::move(rest)) {
    for (const Parameters::Bucket& bucket : parameters.buckets()) {
      if (!bucket.group.whole_matrices) continue;
      shards_.push_back({bucket, bucket.ZerosLikeShard(), BatchesOf(bucket)});
    }
  }

  void Update(int64_t step, double learning_rate, const Tensor& squares) override {
    rest_->Update(step, learning_rate, squares);
    for (Shard& shard : shards_) {
      for (Batch& batch : shard.batches) {
        Update(shard, batch, learning_rate * shard.bucket.group.lr_scale, squares);
      }
    }
  }

  NamedParts Stored() const override {
    NamedParts stored = rest_->Stored();
    for (const Shard& shard : shards_)
      stored.merge(shard.bucket.PartsOf(shard.momentum, ".momentum"));
    return stored;
  }

 private:
  // The same matrix of consecutive units, such as the gates of some experts.
  struct Batch {
    int64_t first_unit, first_row;
    MatrixStack stack;
  };

  struct Shard {
    const Parameters::Bucket& bucket;
    Tensor momentum;
    std::vector<Batch> batches;
  };

  // A batch's four temporaries are together as large as a chunk of logits, which suits the device.
  static std::vector<Batch> BatchesOf(const Parameters::Bucket& bucket) {
    Device& device = bucket.masters.device();
    const int64_t unit = ElementCount(bucket.unit), cols = bucket.unit[1];
    const Parameters::Member& last = bucket.members.back();  // Only padding follows it.
    const int64_t units =
        std::min(bucket.masters.size(), last.offset + last.value.size() - bucket.shard_offset) /
        unit;
    std::vector<Batch> batches;
    int64_t first_row = 0;
    for (const int64_t rows : bucket.matrix_rows) {
      const int64_t most =
          std::max<int64_t>(1, device.backend().LogitChunkElements() / (4 * rows * cols));
      for (int64_t first = 0; first < units; first += most) {
        batches.push_back({first, first_row, {device, std::min(most, units - first), rows, cols}});
      }
      first_row += rows;
    }
    return batches;
  }

  void Update(const Shard& shard, Batch& batch, double rate, const Tensor& squares) const {
    const Parameters::Bucket& bucket = shard.bucket;
    MatrixStack& stack = batch.stack;
    const int64_t unit = ElementCount(bucket.unit), size = stack.rows() * stack.cols();
    // The kernels take each matrix as one row.
    const auto in_shard = [&](const Tensor& flat) {
      if (!flat) return View();
      return flat.Slice(batch.first_unit * unit, {stack.count(), unit})
          .view()
          .Columns(batch.first_row * stack.cols(), size);
    };
    const auto as_rows = [&](const Tensor& x) { return x.Slice(0, {stack.count(), size}).view(); };
    const MuonStep step{.clip_norm = static_cast<float>(clip_norm_),
                        .momentum = static_cast<float>(momentum_),
                        .one_minus_momentum = static_cast<float>(1 - momentum_),
                        .decay = static_cast<float>(1 - rate * bucket.group.weight_decay),
                        .step_size = static_cast<float>(
                            0.2 * std::sqrt(std::max(stack.rows(), stack.cols())) * rate)};
    OptimizerKernels& kernels = squares.backend().optimizer();
    Tensor direction =
        Tensor::Empty(squares.device(), {stack.count() * stack.rows(), stack.cols()}, bucket.dtype);
    kernels.MuonMomentum(step, squares.view(), in_shard(bucket.ShardOf(bucket.gradients)),
                         in_shard(shard.momentum), as_rows(direction));
    direction = stack.Orthogonalize(std::move(direction), products_);
    kernels.MuonUpdate(step, squares.view(), as_rows(direction), in_shard(bucket.masters),
                       in_shard(bucket.RoundedShard()));
  }

  double momentum_, clip_norm_;
  Products products_;
  std::unique_ptr<Optimizer> rest_;
  std::vector<Shard> shards_;
};

struct MuonRule final : AdamWRule {
  double momentum = 0.95;

  void Describe(Fields& f) override {
    AdamWRule::Describe(f);
    f.Add("momentum", momentum, "The decay rate of Muon's Nesterov momentum.").Between(0, 0.9999);
  }

  bool NeedsWholeMatrices(const ParameterInfo& info) const override {
    const bool in_block =
        info.role == Role::kMixer || info.role == Role::kFeedForward || info.role == Role::kExpert;
    return in_block && !info.matrix_rows.empty();
  }

  std::unique_ptr<Optimizer> NewOptimizer(const OptimizerConfig& config,
                                          const Parameters& parameters) const override {
    return std::make_unique<Muon>(momentum, config.clip_norm, parameters,
                                  AdamWRule::NewOptimizer(config, parameters));
  }
};

}  // namespace

std::unique_ptr<UpdateRule> NewMuonRule() { return std::make_unique<MuonRule>(); }

}  // namespace starmoe
