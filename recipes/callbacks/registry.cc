#include "recipes/callbacks/registry.h"

namespace starmoe {

std::unique_ptr<CallbackConfig> NewSampleConfig();
std::unique_ptr<CallbackConfig> NewExpertUsageConfig();
std::unique_ptr<CallbackConfig> NewSpecializationConfig();
std::unique_ptr<CallbackConfig> NewZeroShotConfig();
std::unique_ptr<CallbackConfig> NewImagenetCConfig();
std::unique_ptr<CallbackConfig> NewProbesConfig();
std::unique_ptr<CallbackConfig> NewChurnConfig();
std::unique_ptr<CallbackConfig> NewBusiestExpertConfig();

std::vector<PluginType<CallbackConfig>>& CallbackTypes() {
  static std::vector<PluginType<CallbackConfig>> types = {
      {"sample", NewSampleConfig},
      {"expert_usage", NewExpertUsageConfig},
      {"specialization", NewSpecializationConfig},
      {"zero_shot", NewZeroShotConfig},
      {"imagenet_c", NewImagenetCConfig},
      {"probes", NewProbesConfig},
      {"churn", NewChurnConfig},
      {"busiest_expert", NewBusiestExpertConfig},
  };
  return types;
}

}  // namespace starmoe
