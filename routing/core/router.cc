#include "routing/core/router.h"

#include "engine/base/message.h"

namespace starmoe {

void RouterConfig::Advise(const RoutingConfig& layer) const {
  const BalanceLossConfig& balance = layer.balance_loss;
  if (balance.IsOff() || balance == BalanceLossConfig()) return;
  Warn("model.moe.balance_loss has no effect, since only top-k routers use it");
}

}  // namespace starmoe
