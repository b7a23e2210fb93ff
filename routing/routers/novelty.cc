// Our own design. Each expert keeps a basis that follows the principal subspace of its tokens. A
// token's first expert has its highest logit. Each further one is also chosen for how much its
// basis holds of what the earlier ones' bases leave of the token.

#include <algorithm>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

struct NoveltyConfig final : OwnSelectionConfig {
  int64_t basis_rank = 0;
  double basis_rate = 0.3;
  double strength = 4;

  void Describe(Fields& f) override {
    f.Add("basis_rank", basis_rank,
          "The directions in each expert's basis; 0 takes a sixteenth of the width, from 1 to 8.")
        .Between(0, 1024);
    f.Add("basis_rate", basis_rate, "The largest change of a basis in one step.")
        .Between(0, 0.5)
        .ChangesLogits(false);
    f.Add("strength", strength, "The weight of the logarithm of novelty, beside the logit.")
        .AtLeast(0);
  }

  void Check(const RoutingConfig& layer, int64_t width, Fields& f) const override {
    OwnSelectionConfig::Check(layer, width, f);
    f.Require(basis_rank < width, "router.basis_rank", "({}) must be below model.width ({})",
              basis_rank, width);
    f.Require(layer.experts * Rank(width) <= 1 << 13, "experts",
              "({}) times router.basis_rank ({}) must be at most 8,192", layer.experts,
              Rank(width));
  }

  int64_t Rank(int64_t width) const {
    return basis_rank > 0 ? basis_rank : std::clamp<int64_t>(width / 16, 1, 8);
  }

  // The bases take three matmuls, as a trained weight does. Their overlaps take one, for k = 2.
  int64_t WeightsPerToken(int64_t width, int64_t experts) const override {
    const int64_t directions = experts * Rank(width);
    return width * (experts + directions) + directions * directions / 3;
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override;
};

// Draws [E,R,D] as E orthonormal bases.
void DrawBases(const Random& random, const Shape& shape, std::span<float> values) {
  const int64_t size = shape[1] * shape[2];
  for (int64_t e = 0; e < shape[0]; ++e) {
    OrthonormalRows()(Random(random.Bits(e), "basis"), {shape[1], shape[2]},
                      values.subspan(e * size, size));
  }
}

class NoveltyRouter final : public TopKRouter {
 public:
  NoveltyRouter(const NoveltyConfig& config, const RouterSetup& n, const Scope& scope)
      : TopKRouter({}, n, scope),
        config_(config),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        bases_(scope.State("bases", {n.experts, config.Rank(n.width), n.width}, DrawBases)) {
    const Tensor experts = Identity(scope.device(), n.experts);
    const Tensor ones = Tensor::Full(scope.device(), {1, config.Rank(n.width)}, 1);
    owners_ = Reshape(Reshape(experts, {experts.size(), 1}) * ones, {n.experts, bases_.rows()});
  }

  Tensor Logits(const Tensor& x) const override { return Linear(x, gate_); }
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

  // This is matching pursuit, on the token's coordinates in all the bases.
  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Tensor bases = Bases(), overlaps = Linear(bases, bases);
    Tensor left = Linear(tokens.x, bases), last = TopKMask(scores, 1), mask = last;
    for (int64_t j = 1; j < setup().top_k; ++j) {
      left = left - MatMul(left * MatMul(last, owners_), overlaps);
      const Tensor novelty = Maximum(Linear(left * left, owners_), 1e-30);
      last = TopKMask(Masked(scores + config_.strength * Log(novelty), 1 - mask), 1);
      mask = mask + last;
    }
    return {mask, tokens.count() * setup().top_k};
  }

  // Sums Y^T X for each expert, over its own tokens and by their weights.
  Sums Observe(const Routing& routing) const override {
    Sums sums = TopKRouter::Observe(routing);
    const Tensor shares = MatMul(routing.weights * routing.selection.mask, owners_);
    sums["hebb"] = OuterSum(shares * Linear(routing.tokens.x, Bases()), routing.tokens.x);
    return sums;
  }

  // Oja's subspace rule, with each expert's sums scaled to a norm of 1. A Newton-Schulz step then
  // takes each basis back to orthonormal.
  void UpdateAfterStep(const Totals& layer, const Totals& /*model*/) override {
    const Tensor same_expert = OuterSum(owners_, owners_), sums = layer.PerToken("hebb");
    const auto within = [&](const Tensor& rows, const Tensor& bases) {
      return MatMul(same_expert * Linear(rows, bases), bases);
    };
    const Tensor hebb = sums / Sqrt(Maximum(MatMul(same_expert, Sum(sums * sums, 1)), 1e-30));
    const Tensor moved = Bases() + config_.basis_rate * (hebb - within(hebb, Bases()));
    Bases().Assign(1.5 * moved - 0.5 * within(moved, moved));
  }

 private:
  Tensor Bases() const { return Reshape(bases_, {bases_.rows(), bases_.cols()}); }

  NoveltyConfig config_;
  Tensor gate_;    // [E,D]
  Tensor bases_;   // [E,R,D]
  Tensor owners_;  // [E, E * R]: 1 where a direction is in an expert's basis.
};

std::unique_ptr<Router> NoveltyConfig::NewRouter(const RouterSetup& setup,
                                                 const Scope& scope) const {
  return std::make_unique<NoveltyRouter>(*this, setup, scope);
}

}  // namespace

std::unique_ptr<RouterConfig> NewNoveltyConfig() { return std::make_unique<NoveltyConfig>(); }

}  // namespace starmoe
