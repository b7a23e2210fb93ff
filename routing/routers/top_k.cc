#include "routing/routers/top_k.h"

#include <algorithm>
#include <numeric>

#include "engine/base/message.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/balance_losses.h"

namespace starmoe {

using Balance = BalanceLossConfig::Type;

void TopKConfig::Describe(Fields& f) {
  f.Choice("score", score, {"softmax", "sigmoid"}, "The function that turns logits into weights.");
  f.Add("normalize_weights", normalize_weights,
        "Make each token's selected weights sum to 1, as Mixtral does.");
  f.Add("straight_through", straight_through,
        "Normalise the weights too, but treat their sum as a constant in backward, so that even a "
        "lone gate learns.");
  f.Add("weight_scale", weight_scale, "A factor on the weights, after any normalising.").Above(0);
  f.Add("bias_rate", bias_rate,
        "The step of the loss-free balancing bias, usually 1e-3; 0 for no bias.")
      .AtLeast(0);
  f.Add("groups", groups, "The number of equal groups of experts, for group-limited selection.")
      .AtLeast(1);
  f.Add("top_groups", top_groups, "How many groups a token may choose from. Default: all.")
      .Between(1, groups)
      .Otherwise(groups);
  f.Add("jitter", jitter, "Training multiplies the router's input by 1 ± up to this.")
      .Between(0, 1);
  f.Add("noise", noise,
        "Training adds normal noise to the logits, with a deviation of this / experts.")
      .AtLeast(0);
}

void TopKConfig::Check(const RoutingConfig& layer, int64_t /*width*/, Fields& f) const {
  f.Require(layer.experts % groups == 0, "router.groups", "({}) must divide model.moe.experts ({})",
            groups, layer.experts);
  const int64_t eligible = layer.experts / groups * top_groups;
  f.Require(eligible >= layer.top_k, "router.top_groups",
            "({}) leaves {} experts, fewer than model.moe.top_k ({})", top_groups, eligible,
            layer.top_k);
  if (!layer.offered.empty() && layer.experts % groups == 0) {
    std::vector<float> in_groups(groups);
    for (int64_t e = 0; e < layer.experts; ++e)
      in_groups[e * groups / layer.experts] += layer.offered[e];
    std::ranges::sort(in_groups);
    const float fewest = std::reduce(in_groups.begin(), in_groups.begin() + top_groups);
    f.Require(fewest >= static_cast<float>(layer.top_k), "leave_out",
              "leaves {} experts in the groups that a token may choose, fewer than model.moe.top_k",
              fewest);
  }
  f.Require(noise > 0 || !layer.balance_loss.Is(Balance::kLoadImportance), "balance_loss.type",
            "load_importance needs model.moe.router.noise above 0; the usual value is 1");
}

void TopKConfig::Advise(const RoutingConfig& layer) const {
  if (groups > 1 && top_groups == groups) {
    Warn("model.moe.router.groups has no effect unless top_groups is lower");
  }
  if (!normalize_weights || straight_through || layer.top_k > 1) return;
  Warn(
      "with model.moe.top_k 1, model.moe.router.normalize_weights makes every weight 1, so the "
      "task gives the router no gradient; straight_through keeps it");
}

SoftmaxTopK TopKConfig::AsSoftmaxTopK() const {
  if (score == Score::kSigmoid) return {"its weights are sigmoids (score), not a softmax"};
  if (bias_rate > 0) return {"its balancing bias (bias_rate) changes the selection alone"};
  if (top_groups < groups) return {"it selects within groups (top_groups)"};
  return {.normalized = normalize_weights || straight_through, .weight_scale = weight_scale};
}

TopKRouter::TopKRouter(const TopKOptions& options, const RouterSetup& setup, const Scope& scope)
    : Router(setup), options_(options) {
  if (options.bias_rate > 0) bias_ = scope.State("bias", {setup.experts}, Constant(0));
}

Tensor TopKRouter::Input(const Tokens& tokens) const {
  if (!tokens.training() || options_.jitter == 0) return tokens.x;
  const Tensor draws = tokens.Draw("jitter", Distribution::kUniform, tokens.x.cols());
  return tokens.x * (2 * options_.jitter * draws + (1 - options_.jitter));
}

Tensor TopKRouter::Score(const Tokens& tokens) const {
  const Tensor logits = Logits(tokens.x);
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
  const bool grouped = options_.top_groups < options_.groups;
  // Logits rank as their affinities do, and stay apart where those saturate.
  Tensor merit = bias_ || grouped ? Affinities(scores) : scores;
  if (bias_) merit = merit + bias_;
  if (bias_ && offered() && grouped) merit = merit * offered();
  if (grouped) merit = WithinBestGroups(merit);
  if (offered()) merit = Masked(merit, offered());
  return {TopKMask(merit, k), tokens.count() * k};
}

Tensor TopKRouter::Weigh(const Tensor& scores, const Selection& selection) const {
  const Tensor weights = selection.gates.AreOf(scores, selection.mask)
                             ? selection.gates.weights
                             : Gates(scores, selection.mask);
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
  if (bias_) sums["selected"] = Sum(routing.selection.mask, 0);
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
  if (!bias_) return;
  const Tensor counts = Reshape(layer["selected"], bias_.shape());
  const Tensor mean = offered() ? Sum(counts) / Sum(offered()) : Mean(counts);
  const Tensor direction = Greater(mean, counts) - Greater(counts, mean);
  bias_.Assign(bias_ + options_.bias_rate * (offered() ? direction * offered() : direction));
}

bool TopKRouter::FusesSelection(const Tensor& scores) const {
  return scores.device().fusions().router && options_.score == TopKOptions::Score::kSoftmax &&
         !options_.straight_through && !bias_ && options_.top_groups == options_.groups;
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

// A group is worth the sum of its best k / top_groups experts.
Tensor TopKRouter::WithinBestGroups(const Tensor& affinities) const {
  const int64_t tokens = affinities.rows(), groups = options_.groups;
  const Tensor by_group = Reshape(affinities, {tokens * groups, setup().experts / groups});
  const int64_t counted = std::max<int64_t>(1, setup().top_k / options_.top_groups);
  const Tensor worth = Reshape(Sum(by_group * TopKMask(by_group, counted), 1), {tokens, groups});
  const Tensor kept = Reshape(TopKMask(worth, options_.top_groups), {tokens * groups, 1});
  return Reshape(Masked(by_group, kept), affinities.shape());
}

// The balance losses judge the logits, so they count before the bias and the groups have a say.
Tensor TopKRouter::PlainTopK(const Routing& routing) const {
  const bool is_plain = !bias_ && options_.top_groups == options_.groups;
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
