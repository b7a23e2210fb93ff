#pragma once

#include <vector>

#include "engine/config/plugin.h"
#include "routing/core/router.h"

namespace starmoe {

const std::vector<PluginType<RouterConfig>>& RouterTypes();

// Registers a type of router. Call it before any recipe is read.
void AddRouterType(PluginType<RouterConfig> type);

using RouterChoice = PluginChoice<RouterConfig, RouterTypes>;

}  // namespace starmoe
