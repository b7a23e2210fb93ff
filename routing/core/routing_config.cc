#include "routing/core/routing_config.h"

#include <algorithm>

namespace starmoe {

void BalanceLossConfig::Describe(Fields& f) {
  f.Choice("type", type, {"switch", "gshard", "load_importance", "sequence", "global", "none"},
           "The loss that evens out the load of a top-k router.");
  f.Add("weight", weight, "For each layer; the Switch loss is 1 at balance.").AtLeast(0);
}

void RoutingConfig::DescribeRouting(Fields& f) {
  f.Add("experts", experts, "Routed experts in each such layer.").Between(1, 1 << 14);
  f.Add("top_k", top_k,
        "Experts for each token; for routers with no fixed count, the mean that they aim at or "
        "start from. Default: 2, or 1 with a single expert.")
      .AtLeast(1)
      .Otherwise(std::min<int64_t>(2, experts));
  f.Require(top_k <= experts, "top_k", "({}) cannot exceed model.moe.experts ({})", top_k, experts);
  f.Add("capacity_factor", capacity_factor,
        "In training, the most that an expert takes, in even shares; 0 for no limit.")
      .Between(0, 1 << 14);
  f.Choice("drop_order", drop_order, {"weight", "position", "batch_priority"},
           "Which tokens a full expert keeps.");
  f.Section("balance_loss", balance_loss);
  f.Add("z_loss_weight", z_loss_weight, "Of the loss that keeps router logits small.").AtLeast(0);
}

}  // namespace starmoe
