// Logs, for each layer, the share of held-out tokens that visit its busiest expert.

#include <algorithm>
#include <map>

#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"

namespace starmoe {
namespace {

class BusiestExpert final : public Callback {
 public:
  BusiestExpert(int64_t every, const ModelTask& task) : every_(every), task_(task) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!progress.IsDue(every_)) return;
    const int64_t experts = task_.model().config().moe.experts;
    std::map<int64_t, std::vector<double>> visits;
    std::map<int64_t, double> tokens;
    VisitHeldOutRoutes(task_, 4096, [&](int64_t layer, const TokenBatch& sample, auto mask) {
      visits[layer].resize(experts);
      for (size_t i = 0; i < mask.size(); ++i) visits[layer][i % experts] += mask[i];
      tokens[layer] += static_cast<double>(sample.inputs.size());
    });
    for (const auto& [layer, counts] : visits) {
      metrics.Set(fmt::format("busiest_expert/{}", layer),
                  std::ranges::max(counts) / tokens[layer]);
    }
  }

 private:
  int64_t every_;
  const ModelTask& task_;
};

struct BusiestExpertConfig final : CallbackConfig {
  int64_t every = 0;

  void Describe(Fields& f) override {
    f.Add("every", every, "Steps between measurements; 0 for the last step only.").AtLeast(0);
  }

  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override {
    return std::make_unique<BusiestExpert>(every, context.task);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewBusiestExpertConfig() {
  return std::make_unique<BusiestExpertConfig>();
}

}  // namespace starmoe
