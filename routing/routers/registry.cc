#include "routing/routers/registry.h"

namespace starmoe {

std::unique_ptr<RouterConfig> NewLinearConfig();
std::unique_ptr<RouterConfig> NewStarConfig();

// A table, because linkers drop objects that only register themselves.
const std::vector<PluginType<RouterConfig>>& RouterTypes() {
  static const std::vector<PluginType<RouterConfig>> types = {
      {"star", NewStarConfig},
      {"linear", NewLinearConfig},
  };
  return types;
}

}  // namespace starmoe
