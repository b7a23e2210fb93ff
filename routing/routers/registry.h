#pragma once

#include <vector>

#include "engine/config/plugin.h"
#include "routing/core/router.h"

namespace starmoe {

// The table of routers. A program adds its own before any recipe is read.
std::vector<PluginType<RouterConfig>>& RouterTypes();

using RouterChoice = PluginChoice<RouterConfig, RouterTypes>;

}  // namespace starmoe
