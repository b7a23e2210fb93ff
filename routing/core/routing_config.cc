#include "routing/core/routing_config.h"

#include <algorithm>

namespace starmoe {

void BalanceLossConfig::Describe(Fields& f) {
  f.Choice("type", type, {"switch", "gshard", "load_importance", "sequence", "global", "none"},
           "The loss that evens out the load of a top-k router.");
  f.Add("weight", weight,
        "The weight of each layer's balance loss. The Switch loss is 1 at balance.")
      .AtLeast(0);
}

void RoutingConfig::DescribeLossesAndCapacity(Fields& f) {
  f.Add("capacity_factor", capacity_factor,
        "The most tokens that an expert takes in training, in even shares; 0 for no limit.")
      .Between(0, 1 << 14)
      .ChangesLogits(false);
  f.Choice("drop_order", drop_order, {"weight", "position", "batch_priority"},
           "Which tokens a full expert keeps.")
      .ChangesLogits(false);
  f.Section("balance_loss", balance_loss).ChangesLogits(false);
  f.Add("z_loss_weight", z_loss_weight,
        "The weight of the z-loss, which keeps router logits small.")
      .AtLeast(0)
      .ChangesLogits(false);
}

}  // namespace starmoe
