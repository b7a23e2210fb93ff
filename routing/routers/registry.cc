#include "routing/routers/registry.h"

namespace starmoe {

// A table, because linkers drop objects that only register themselves. The first is the default.
#define STARMOE_ROUTERS(ROUTER)                  \
  ROUTER("star", NewStarConfig)                  \
  ROUTER("linear", NewLinearConfig)              \
  ROUTER("cosine", NewCosineConfig)              \
  ROUTER("expert_choice", NewExpertChoiceConfig) \
  ROUTER("remoe", NewReMoeConfig)                \
  ROUTER("dynmoe", NewDynMoeConfig)              \
  ROUTER("hash", NewHashConfig)

#define STARMOE_DECLARE(name, function) std::unique_ptr<RouterConfig> function();
#define STARMOE_ROW(name, function) {name, function},

STARMOE_ROUTERS(STARMOE_DECLARE)

namespace {

std::vector<PluginType<RouterConfig>>& Table() {
  static std::vector<PluginType<RouterConfig>> types = {STARMOE_ROUTERS(STARMOE_ROW)};
  return types;
}

}  // namespace

const std::vector<PluginType<RouterConfig>>& RouterTypes() { return Table(); }

void AddRouterType(PluginType<RouterConfig> type) { AddPluginType(Table(), std::move(type)); }

}  // namespace starmoe
