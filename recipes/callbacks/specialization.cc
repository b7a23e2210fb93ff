// Logs how much each layer's routes tell about the tokens' labels, and how evenly they spread.

#include <map>

#include "engine/base/message.h"
#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"
#include "routing/geometry/information.h"

namespace starmoe {
namespace {

class Specialization final : public Callback {
 public:
  Specialization(int64_t every, int64_t tokens, const ModelTask& task)
      : every_(every), tokens_(tokens), task_(task) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!progress.IsDue(every_)) return;
    std::map<int64_t, std::map<std::string, ExpertsByLabel>> layers;
    VisitHeldOutRoutes(task_, tokens_, [&](int64_t layer, const TokenBatch& sequence, auto mask) {
      layers[layer]["token"].Add(mask, sequence.inputs);
      for (const auto& [name, labels] : sequence.labels) layers[layer][name].Add(mask, labels);
    });
    for (const auto& [layer, tables] : layers) {
      const std::string prefix = fmt::format("specialization/{}/", layer);
      for (const auto& [name, table] : tables) {
        metrics.Set(prefix + name + "_information", table.MutualInformation());
      }
      metrics.Set(prefix + "normalized_entropy", LoadEntropy(tables.at("token").ExpertShares()));
    }
  }

 private:
  int64_t every_, tokens_;
  const ModelTask& task_;
};

struct SpecializationConfig final : CallbackConfig {
  int64_t every = 0;
  int64_t tokens = 131072;

  void Describe(Fields& f) override {
    f.Add("every", every, "Steps between measurements; 0 for the last step only.").AtLeast(0);
    f.Add("tokens", tokens, "How many held-out tokens to route.").Between(1, 1 << 30);
  }

  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override {
    if (!context.task.HasValid()) {
      Warn("there is no held-out data, so specialization is measured on training data");
    }
    return std::make_unique<Specialization>(every, tokens, context.task);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewSpecializationConfig() {
  return std::make_unique<SpecializationConfig>();
}

}  // namespace starmoe
