// Logs how much each layer's routes tell about the tokens' labels, and how evenly they spread.
// Beside that it logs what the token itself tells, and what a random hash of it would.

#include <map>

#include "engine/base/message.h"
#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"
#include "routing/geometry/information.h"

namespace starmoe {
namespace {

class Specialization final : public Callback {
 public:
  Specialization(int64_t every, int64_t tokens, const CallbackContext& context)
      : every_(every), tokens_(tokens), task_(context.task), results_(context.results) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!progress.IsDue(every_)) return;
    std::map<int64_t, std::map<std::string, ExpertsByLabel>> layers;
    std::map<std::string, TokensByLabel> oracles;
    VisitHeldOutRoutes(task_, tokens_, [&](int64_t layer, const TokenBatch& sequence, auto mask) {
      layers[layer]["token"].Add(mask, sequence.inputs);
      for (const auto& [name, labels] : sequence.labels) {
        layers[layer][name].Add(mask, labels);
        if (layer == layers.begin()->first) oracles[name].Add(sequence.inputs, labels);
      }
    });
    for (const auto& [layer, tables] : layers) {
      const std::string prefix = fmt::format("specialization/{}/", layer);
      for (const auto& [name, table] : tables) {
        metrics.Set(prefix + name + "_information", table.MutualInformation());
      }
      metrics.Set(prefix + "normalized_entropy", LoadEntropy(tables.at("token").ExpertShares()));
    }
    for (const auto& [name, oracle] : oracles) {
      const double information = oracle.MutualInformation();
      metrics.Set(fmt::format("oracle/token_{}_information", name), information);
      std::string line = fmt::format("I(token; {}) = {:.3f}", name, information);
      for (const auto& [layer, tables] : layers) {
        const RouterSetup& setup = task_.model().router(layer).setup();
        const double null = oracle.HashNull(setup.experts, setup.top_k);
        metrics.Set(fmt::format("oracle/{}/{}_hash_null", layer, name), null);
        line += fmt::format("\n  layer {}: I(expert; {}) = {:.3f}, against a hash null of {:.3f}",
                            layer, name, tables.at(name).MutualInformation(), null);
      }
      if (progress.step >= progress.steps) fmt::print(results_, "{}\n", line);
    }
  }

 private:
  int64_t every_, tokens_;
  const ModelTask& task_;
  std::FILE* results_;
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
    return std::make_unique<Specialization>(every, tokens, context);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewSpecializationConfig() {
  return std::make_unique<SpecializationConfig>();
}

}  // namespace starmoe
