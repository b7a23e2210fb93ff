#pragma once

// All that a program needs to add routers and callbacks of its own: #include <starmoe/starmoe.h>.
// These are the public headers.

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/metrics.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/params/initializers.h"
#include "engine/train/callback.h"
#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"
#include "routing/core/router.h"
#include "routing/routers/balance_losses.h"
#include "routing/routers/registry.h"
#include "routing/routers/top_k.h"
#include "tools/cli/command_line.h"

namespace starmoe {

// Call these before RunCommandLine. Recipes can then give `name` as a `type`.

template <typename Config>
void AddRouter(const std::string& name) {
  AddPluginType(RouterTypes(), {name, NewPluginConfig<RouterConfig, Config>});
}

template <typename Config>
void AddCallback(const std::string& name) {
  AddPluginType(CallbackTypes(), {name, NewPluginConfig<CallbackConfig, Config>});
}

}  // namespace starmoe
