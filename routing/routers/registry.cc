#include "routing/routers/registry.h"

namespace starmoe {

std::unique_ptr<RouterConfig> NewStarConfig();
std::unique_ptr<RouterConfig> NewLinearConfig();
std::unique_ptr<RouterConfig> NewCosineConfig();
std::unique_ptr<RouterConfig> NewExpertChoiceConfig();
std::unique_ptr<RouterConfig> NewReMoeConfig();
std::unique_ptr<RouterConfig> NewDynMoeConfig();
std::unique_ptr<RouterConfig> NewHashConfig();
std::unique_ptr<RouterConfig> NewTopPConfig();
std::unique_ptr<RouterConfig> NewThresholdConfig();
std::unique_ptr<RouterConfig> NewSinkhornConfig();
std::unique_ptr<RouterConfig> NewRecurrentConfig();
std::unique_ptr<RouterConfig> NewNoveltyConfig();
std::unique_ptr<RouterConfig> NewGainConfig();

// A table, because linkers drop objects that only register themselves. The first is the default.
std::vector<PluginType<RouterConfig>>& RouterTypes() {
  static std::vector<PluginType<RouterConfig>> types = {
      {"star", NewStarConfig},           {"linear", NewLinearConfig},
      {"cosine", NewCosineConfig},       {"expert_choice", NewExpertChoiceConfig},
      {"remoe", NewReMoeConfig},         {"dynmoe", NewDynMoeConfig},
      {"hash", NewHashConfig},           {"top_p", NewTopPConfig},
      {"threshold", NewThresholdConfig}, {"sinkhorn", NewSinkhornConfig},
      {"recurrent", NewRecurrentConfig}, {"novelty", NewNoveltyConfig},
      {"gain", NewGainConfig},
  };
  return types;
}

}  // namespace starmoe
