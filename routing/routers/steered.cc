#include "routing/routers/steered.h"

#include <algorithm>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"

namespace starmoe {

SteeredRouter::SteeredRouter(std::string_view merit_name, const RouterSetup& n, const Scope& scope)
    : TopKRouter({}, n, scope),
      gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
      further_(Tensor::Full(scope.device(), {1}, static_cast<float>(n.top_k - 1))),
      running_(/*columns=*/1, /*decay=*/0.8, scope.Child(merit_name)) {}

Tensor SteeredRouter::Logits(const Tensor& x) const { return Linear(x, gate_); }

Selection SteeredRouter::Select(const Tensor& scores, const Tokens& tokens) const {
  const Tensor first = TopKMask(scores, 1);
  if (setup().top_k == 1) return {first, tokens.count()};
  const Tensor further =
      running_.Passing(FurtherMerits(scores, tokens), further_, TopKMask(scores, setup().top_k));
  return {Greater(first + further, 0), tokens.count() * MostExperts()};
}

Sums SteeredRouter::Observe(const Routing& routing) const {
  Sums sums = TopKRouter::Observe(routing);
  sums["counts"] = Sum(CountsAboveLevels(FurtherMerits(routing.scores, routing.tokens)), 0);
  return sums;
}

void SteeredRouter::UpdateAfterStep(const Totals& layer, const Totals& /*model*/) {
  running_.Update(layer.PerToken("counts"));
}

void SteeredRouter::Calibrate(const Totals& totals) { running_.Replace(totals.PerToken("counts")); }

float SteeredRouter::Cutoff() const { return running_.Cutoff(Maximum(further_, 1e-6)).Item(); }

int64_t SteeredRouter::MostExperts() const { return std::min(4 * setup().top_k, setup().experts); }

// The first expert, and those beyond the most that a token may have, are Masked.
Tensor SteeredRouter::FurtherMerits(const Tensor& scores, const Tokens& tokens) const {
  Tensor merits = Masked(MeritsOf(scores, tokens), 1 - TopKMask(scores, 1));
  if (MostExperts() == setup().experts) return merits;
  return Masked(merits, TopKMask(merits, MostExperts() - 1));
}

}  // namespace starmoe
