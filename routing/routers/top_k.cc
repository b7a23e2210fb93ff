#include "routing/routers/top_k.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/balance_losses.h"
#include "routing/routers/gate_losses.h"
#include "routing/routers/quantile_balancing.h"

namespace starmoe {

using Balance = BalanceLossConfig::Type;

TopKRouter::TopKRouter(const TopKOptions& options, const RouterSetup& setup, const Scope& scope)
    : Router(setup), options_(options) {
  if (options.HasBias()) bias_ = scope.State("bias", {setup.experts}, Constant(0));
  if (options.logit_bias) logit_bias_ = scope.Parameter("logit_bias", {setup.experts}, Constant(0));
  if (options.input_scale)
    input_scale_ = scope.Parameter("input_scale", {setup.width}, Constant(1));
  if (options.expert_scale)
    expert_scale_ = scope.Parameter("expert_scale", {setup.experts}, Constant(1));
}

Tensor TopKRouter::Input(const Tokens& tokens) const {
  Tensor x = input_scale_ ? Cast(tokens.x, DType::kF32) * (input_scale_ / std::sqrt(setup().width))
                          : tokens.x;
  if (!tokens.training() || options_.jitter == 0) return x;
  const Tensor draws = tokens.Draw("jitter", Distribution::kUniform, x.cols());
  return x * (2 * options_.jitter * draws + (1 - options_.jitter));
}

Tensor TopKRouter::Score(const Tokens& tokens) const {
  const Tensor logits = logit_bias_ ? Logits(tokens.x) + logit_bias_ : Logits(tokens.x);
  return tokens.training() && options_.noise > 0 ? logits + GateNoise(tokens) : logits;
}

Selection TopKRouter::Select(const Tensor& scores, const Tokens& tokens) const {
  const int64_t k = setup().top_k;
  if (FusesSelection(scores)) {
    // The Switch loss is then one product, if the step has only these tokens.
    const auto scale = static_cast<float>(SwitchScale(tokens.count(), tokens.count()));
    const SoftmaxGates gates = SoftmaxGates::Select(scores, {k, options_.normalize_weights, scale});
    return {gates.mask, tokens.count() * k, gates};
  }
  return {TopKMask(Merits(scores), k), tokens.count() * k};
}

Tensor TopKRouter::Merits(const Tensor& scores) const {
  const bool grouped = options_.IsGrouped();
  // Logits rank as their affinities do, and stay apart where those saturate.
  Tensor merit = bias_ || grouped ? Affinities(scores) : scores;
  if (bias_) merit = merit + bias_;
  if (bias_ && offered() && grouped) merit = merit * offered();
  if (grouped) merit = WithinBestGroups(merit);
  return offered() ? Masked(merit, offered()) : merit;
}

Tensor TopKRouter::Weigh(const Tensor& scores, const Selection& selection) const {
  Tensor weights = selection.gates.AreOf(scores, selection.mask) ? selection.gates.weights
                                                                 : Gates(scores, selection.mask);
  if (expert_scale_) weights = weights * expert_scale_;
  return options_.weight_scale == 1 ? weights : options_.weight_scale * weights;
}

Tensor TopKRouter::Gates(const Tensor& logits, const Tensor& mask) const {
  if (!options_.normalize_weights && !options_.straight_through) return Affinities(logits);
  // Unlike dividing by the sum of the selected affinities, a softmax of logs cannot underflow.
  Tensor logs = LogAffinities(logits);
  if (!options_.straight_through) return Softmax(Masked(logs, mask));
  const Tensor normalized = Softmax(Masked(StopGradient(logs), mask));
  if (options_.score == TopKOptions::Score::kSoftmax) logs = logs - LogSumExp(logs);
  return normalized * Exp(logs - StopGradient(logs));
}

Tensor TopKRouter::ExpertDistribution(const Tensor& scores) const {
  return Softmax(LogAffinities(scores));
}

Tensor TopKRouter::Loss(const Routing& routing, const Totals& so_far) const {
  Tensor balance = WeightedBalanceLoss(routing, so_far);
  if (options_.orthogonality_weight == 0) return balance;
  const Tensor own =
      options_.orthogonality_weight * OrthogonalityLoss(GateFor("orthogonality_weight"));
  return balance ? balance + own : own;
}

Tensor TopKRouter::ExpertLoss(const Routing& routing, const LayerExperts& experts) const {
  if (options_.erc_weight == 0) return {};
  const Tensor gate = SliceRows(GateFor("erc_weight"), 0, setup().real_experts());
  const Tensor draws =
      routing.tokens.DrawForStep("erc", Distribution::kUniform, gate.rows(), gate.cols());
  return options_.erc_weight * ErcLoss(gate, experts, draws, options_.erc_alpha);
}

Tensor TopKRouter::GateFor(const char* key) const {
  if (Tensor gate = LinearGate()) return gate;
  Reject(
      "model.moe.router.{} acts on a linear gate, which the {} router does not have; set it to 0",
      key, type());
}

Tensor TopKRouter::WeightedBalanceLoss(const Routing& routing, const Totals& so_far) const {
  const BalanceLossConfig& balance = setup().balance_loss;
  if (balance.IsOff()) return {};
  const SoftmaxGates& gates = routing.selection.gates;
  const bool is_switch = balance.Is(Balance::kSwitch) || balance.Is(Balance::kGlobal);
  if (!is_switch || !gates.AreOf(routing.scores, routing.selection.mask)) {
    return balance.weight * BalanceLoss(routing, so_far);
  }
  const Totals& counted = balance.Is(Balance::kGlobal) ? so_far : routing.observed;
  const Tensor loss = Reshape(Linear(gates.probability_sums, counted["chosen"]), {});
  const auto scale = static_cast<float>(SwitchScale(routing.tokens.count(), counted.tokens));
  return scale == gates.rule.sum_scale ? loss : scale / gates.rule.sum_scale * loss;
}

Sums TopKRouter::Observe(const Routing& routing) const {
  Sums sums;
  if (options_.bias_rate > 0) sums["selected"] = Sum(routing.selection.mask, 0);
  if (options_.quantile_balancing)
    sums["margins"] = CountMargins(Merits(routing.scores), routing.selection.mask);
  const BalanceLossConfig& balance = setup().balance_loss;
  if (balance.Is(Balance::kGShard)) sums["chosen"] = Sum(TopKMask(routing.scores, 1), 0);
  if (balance.Is(Balance::kSwitch) || balance.Is(Balance::kGlobal)) {
    const Selection& selection = routing.selection;
    const bool is_counted = selection.gates.AreOf(routing.scores, selection.mask);
    sums["chosen"] = is_counted ? selection.gates.counts : Sum(PlainTopK(routing), 0);
  }
  return sums;
}

void TopKRouter::UpdateAfterStep(const Totals& layer, const Totals& /*model*/) {
  if (options_.quantile_balancing) {
    const Tensor on_offer = offered() ? offered() : 0 * bias_ + 1;
    bias_.Assign(BalancedBias(bias_, layer.PerToken("margins"), setup().top_k, on_offer));
  }
  if (options_.bias_rate == 0) return;
  const Tensor counts = Reshape(layer["selected"], bias_.shape());
  const Tensor mean = offered() ? Sum(counts) / Sum(offered()) : Mean(counts);
  const Tensor direction = Greater(mean, counts) - Greater(counts, mean);
  bias_.Assign(bias_ + options_.bias_rate * (offered() ? direction * offered() : direction));
}

bool TopKRouter::FusesSelection(const Tensor& scores) const {
  return scores.device().fusions().router && options_.score == TopKOptions::Score::kSoftmax &&
         !options_.straight_through && !bias_ && !options_.IsGrouped();
}

// The factor on the product of the probabilities' sums over `tokens` and the counts over
// `counted_tokens`.
double TopKRouter::SwitchScale(int64_t tokens, int64_t counted_tokens) const {
  const RouterSetup& n = setup();
  return n.balance_loss.weight * static_cast<double>(n.experts) /
         static_cast<double>(n.top_k * tokens * counted_tokens);
}

Tensor TopKRouter::GateNoise(const Tokens& tokens) const {
  const int64_t experts = setup().experts;
  return options_.noise / static_cast<double>(experts) *
         tokens.Draw("noise", Distribution::kNormal, experts);
}

Tensor TopKRouter::Affinities(const Tensor& logits) const {
  return options_.score == TopKOptions::Score::kSigmoid ? Sigmoid(logits) : Softmax(logits);
}

// The logarithms of the affinities, up to a constant for each token.
Tensor TopKRouter::LogAffinities(const Tensor& logits) const {
  return options_.score == TopKOptions::Score::kSigmoid ? LogSigmoid(logits) : logits;
}

// A group is worth the sum of its best few experts.
Tensor TopKRouter::WithinBestGroups(const Tensor& affinities) const {
  const int64_t tokens = affinities.rows(), groups = options_.groups;
  const Tensor by_group = Reshape(affinities, {tokens * groups, setup().experts / groups});
  const int64_t counted = options_.group_top > 0
                              ? options_.group_top
                              : std::max<int64_t>(1, setup().top_k / options_.top_groups);
  const Tensor worth = Reshape(Sum(by_group * TopKMask(by_group, counted), 1), {tokens, groups});
  const Tensor kept = Reshape(TopKMask(worth, options_.top_groups), {tokens * groups, 1});
  return Reshape(Masked(by_group, kept), affinities.shape());
}

// The balance losses judge the logits, so they count before the bias and the groups have a say.
Tensor TopKRouter::PlainTopK(const Routing& routing) const {
  const bool is_plain = !bias_ && !options_.IsGrouped();
  return is_plain ? routing.selection.mask : TopKMask(routing.scores, setup().top_k);
}

Tensor TopKRouter::BalanceLoss(const Routing& routing, const Totals& so_far) const {
  const int64_t k = setup().top_k;
  const Balance type = setup().balance_loss.type;
  if (type == Balance::kLoadImportance) {
    const Tensor noise_free = ExpertDistribution(routing.scores - GateNoise(routing.tokens));
    return LoadImportanceLoss(noise_free, routing.scores, k,
                              options_.noise / static_cast<double>(setup().experts));
  }
  const Tensor probabilities = ExpertDistribution(routing.scores);
  switch (type) {
    case Balance::kGShard:
      return SwitchLoss(probabilities, routing.observed.PerToken("chosen"), 1);
    case Balance::kSequence:
      return SequenceLoss(probabilities, PlainTopK(routing), k, routing.tokens.sequences);
    case Balance::kGlobal:
      return SwitchLoss(probabilities, so_far.PerToken("chosen"), k);
    default:
      return SwitchLoss(probabilities, routing.observed.PerToken("chosen"), k);
  }
}

}  // namespace starmoe
