#include <algorithm>
#include <numeric>

#include "engine/base/message.h"
#include "routing/routers/top_k.h"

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
  f.Add("quantile_balancing", quantile_balancing,
        "Set the balancing bias after each step to what would have evened out its load.");
  f.Require(!quantile_balancing || bias_rate == 0, "quantile_balancing",
            "sets the bias outright, so bias_rate must be 0");
  f.Add("fixed_bias", fixed_bias,
        "Have a balancing bias even if nothing updates it, as an imported one needs.");
  f.Add("groups", groups, "The number of equal groups of experts, for group-limited selection.")
      .AtLeast(1);
  f.Add("top_groups", top_groups, "How many groups a token may choose from. Default: all.")
      .Between(1, groups)
      .Otherwise(groups);
  f.Add("group_top", group_top,
        "A group is worth the sum of this many of its best experts; 0 for top_k / top_groups.")
      .AtLeast(0)
      .ChangesLogits(IsGrouped());
  f.Add("logit_bias", logit_bias, "Add a learned bias to the logits, as gpt-oss does.");
  f.Add("input_scale", input_scale,
        "Multiply the router's input by a learned vector over the root of the width, as Gemma 4 "
        "does.");
  f.Add("expert_scale", expert_scale,
        "Multiply each expert's weight by a learned factor, as Gemma 4 does.");
  f.Add("jitter", jitter, "Training multiplies the router's input by 1 ± up to this.")
      .Between(0, 1);
  f.Add("noise", noise,
        "Training adds normal noise to the logits, with a deviation of this / experts.")
      .AtLeast(0);
  f.Add("identity_experts", free.identity,
        "Further choices that cost nothing, and add the token itself times their weight.")
      .Between(0, 1 << 14);
  f.Add("zero_experts", free.zero, "Further choices that cost nothing, and add nothing.")
      .Between(0, 1 << 14);
  f.Require(groups == 1 || (!quantile_balancing && free.count() == 0), "groups",
            "must be 1 with quantile_balancing, identity_experts or zero_experts");
  f.Add("orthogonality_weight", orthogonality_weight,
        "The weight of the loss that keeps a linear gate's rows orthogonal.")
      .AtLeast(0)
      .ChangesLogits(false);
  f.Add("erc_weight", erc_weight,
        "The weight of the ERC loss, which couples a linear gate's rows to their experts. Its "
        "paper has 1.")
      .AtLeast(0)
      .ChangesLogits(false);
  f.Add("erc_alpha", erc_alpha, "The ERC loss's α; a lower one drives the experts further apart.")
      .AtLeast(0)
      .ChangesLogits(false);
}

void TopKConfig::Check(const RoutingConfig& layer, int64_t /*width*/, Fields& f) const {
  f.Require(layer.experts % groups == 0, "router.groups", "({}) must divide model.moe.experts ({})",
            groups, layer.experts);
  f.Require(group_top <= layer.experts / groups, "router.group_top",
            "({}) exceeds the {} experts of a group", group_top, layer.experts / groups);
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
  if (free.count() > 0) return {"it has identity_experts or zero_experts"};
  SoftmaxTopK rule{.normalized = normalize_weights || straight_through,
                   .weight_scale = weight_scale};
  const auto vary = [&](bool does, const char* key, const auto& value) {
    if (does) Merge(rule.variations, Nest(key, Encode(value)));
  };
  vary(score == Score::kSigmoid, "score", std::string("sigmoid"));
  vary(HasBias(), "fixed_bias", true);
  vary(IsGrouped(), "groups", groups);
  vary(IsGrouped(), "top_groups", top_groups);
  vary(IsGrouped() && group_top > 0, "group_top", group_top);
  vary(logit_bias, "logit_bias", true);
  vary(input_scale, "input_scale", true);
  vary(expert_scale, "expert_scale", true);
  return rule;
}

void OwnSelectionConfig::Check(const RoutingConfig& layer, int64_t /*width*/, Fields& f) const {
  f.Require(!layer.balance_loss.Is(Balance::kLoadImportance), "balance_loss.type",
            "load_importance needs noise, which this router does not have");
}

}  // namespace starmoe
