#include "routing/routers/registry.h"

namespace starmoe {

std::unique_ptr<RouterConfig> NewStarConfig();
std::unique_ptr<RouterConfig> NewLinearConfig();
std::unique_ptr<RouterConfig> NewCosineConfig();
std::unique_ptr<RouterConfig> NewExpertChoiceConfig();
std::unique_ptr<RouterConfig> NewReMoeConfig();
std::unique_ptr<RouterConfig> NewDynMoeConfig();
std::unique_ptr<RouterConfig> NewHashConfig();

// A table, because linkers drop objects that only register themselves. The first is the default.
std::vector<PluginType<RouterConfig>>& RouterTypes() {
  static std::vector<PluginType<RouterConfig>> types = {
      {"star", NewStarConfig},     {"linear", NewLinearConfig},
      {"cosine", NewCosineConfig}, {"expert_choice", NewExpertChoiceConfig},
      {"remoe", NewReMoeConfig},   {"dynmoe", NewDynMoeConfig},
      {"hash", NewHashConfig},
  };
  return types;
}

}  // namespace starmoe
