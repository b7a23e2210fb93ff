// Runs the geometry probes. The main estimates become metrics, and all of it is saved as JSON.

#include "data/core/file_system.h"
#include "engine/base/message.h"
#include "recipes/callbacks/registry.h"
#include "recipes/probe/probe.h"
#include "recipes/probe/probe_files.h"

namespace starmoe {
namespace {

void Log(const ProbeResult& object, const std::string& prefix,
         std::initializer_list<const char*> names, Metrics& metrics) {
  for (const char* name : names) {
    if (object.contains(name) && object[name].is_number())
      metrics.Set(prefix + name, object[name].get<double>());
  }
}

// `object` is a layer, whose lists have positions, or `macro`, where each is one object.
void LogEstimates(const ProbeResult& object, const std::string& prefix, Metrics& metrics) {
  Log(object, prefix,
      {"essi", "essi_null", "affine_essi", "affine_essi_null", "output_essi", "output_essi_null",
       "coherence", "leader_damage", "follower_damage"},
      metrics);
  for (const std::string list : {"factorial", "naive", "frozen_route"}) {
    if (!object.contains(list)) continue;
    for (const ProbeResult& entry :
         object[list].is_array() ? object[list] : ProbeResult::array({object[list]})) {
      const std::string place = entry.contains("position") ? entry["position"].dump() + "/" : "";
      Log(entry, fmt::format("{}{}/{}", prefix, list, place),
          {"a_actual", "a_alt", "t_s", "t_r", "d", "novelty_percentile", "contrast", "gain"},
          metrics);
    }
  }
}

class Probes final : public Callback {
 public:
  Probes(int64_t every, const geometry::ProbeConfig& config, const CallbackContext& context)
      : every_(every),
        model_(context.task.model()),
        folder_(context.folder_link),
        config_(config.Settled(ProbedShapeOf(model_.config(), context.seq_len))),
        sources_(context.task.HeldOutSources({config_.sources, config_.tokens})) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!progress.IsDue(every_)) return;
    ProbeResult result = {{"step", progress.step}};
    result.update(ProbeModel(model_, sources_, config_));
    metrics.Set("probes/tokens", result["tokens"].get<double>());
    for (const ProbeResult& layer : result["layers"]) {
      LogEstimates(layer, fmt::format("probes/{}/", layer["layer"].dump()), metrics);
    }
    LogEstimates(result["macro"], "probes/macro/", metrics);
    if (!model_.device().mesh().leads()) return;
    CreateFolder(folder_ / kProbesFolder);
    WriteFileAtomically(ProbesOfStep(folder_, progress.step), result.dump(1) + "\n");
  }

 private:
  int64_t every_;
  const Model& model_;
  Path folder_;
  geometry::ProbeConfig config_;
  Sources sources_;
};

struct ProbesConfig final : CallbackConfig {
  int64_t every = 0;
  geometry::ProbeConfig probes;

  void Describe(Fields& f) override {
    f.Add("every", every, "Steps between probes; 0 for the last step only.").AtLeast(0);
    probes.Describe(f);
  }

  void Check(const ModelConfig& model, int64_t seq_len) const override {
    if (!model.moe.layers.empty()) probes.Settled(ProbedShapeOf(model, seq_len));
  }

  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override {
    // A study's dense arm shares its callbacks with the others.
    if (context.task.model().routers().empty()) {
      Inform("this model is dense, so there is nothing to probe");
      return std::make_unique<Callback>();
    }
    if (!context.task.HasValid())
      Warn("there is no held-out data, so the probes use training data");
    return std::make_unique<Probes>(every, probes, context);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewProbesConfig() { return std::make_unique<ProbesConfig>(); }

}  // namespace starmoe
