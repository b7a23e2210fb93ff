#include "recipes/probe/probe.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "recipes/probe/frozen_route.h"
#include "recipes/probe/host_routing.h"

namespace starmoe {
namespace {

using geometry::Findings;
using geometry::ProbeConfig;
using geometry::ProbedLayer;
using geometry::RoutedTokens;
using geometry::SourceSplit;

// One pass over the sources serves all layers.
std::map<int64_t, RoutedTokens> Capture(const Subject& subject, const ProbeConfig& config) {
  const ModelConfig& model = subject.model().config();
  const std::vector<int64_t>& lengths = subject.sources().lengths;
  const geometry::Thinning thinning(std::reduce(lengths.begin(), lengths.end()), config.tokens,
                                    config.seed);
  const int64_t kept = thinning.Kept();
  std::map<int64_t, RoutedTokens> layers;
  for (const int64_t layer : config.layers) {
    (layers[layer] = {model.width, model.moe.OfLayer(layer).experts}).Reserve(kept);
  }
  std::vector<int64_t> all(lengths.size());
  std::iota(all.begin(), all.end(), 0);
  int64_t done = 0;
  for (const auto batch : subject.Batches(all)) {
    std::vector<int64_t> source_of;
    for (const int64_t source : batch) source_of.insert(source_of.end(), lengths[source], source);
    const auto keep = [&](const Tensor& x, const Routing& routing) {
      const auto found = layers.find(routing.tokens.layer);
      if (found == layers.end()) return;
      const std::vector<float> inputs = x.ToFloats();
      const HostRouting host(routing);
      for (int64_t t = 0; t < host.tokens(); ++t) {
        if (!thinning.Keeps(done + t)) continue;
        found->second.Add(source_of[t], std::span(inputs).subspan(t * model.width, model.width),
                          host.Scores(t), host.RouteOf(t));
      }
    };
    subject.Run(batch, RouteDriver::ForWatching(keep), Sources::Scored::kNo);
    done += std::ssize(source_of);
  }
  return layers;
}

// Does what models and captures have in common. `probe` gets each layer in turn.
ProbeResult Survey(const ProbeConfig& c, const geometry::ProbedShape& shape, int64_t sources,
                   const std::function<int64_t(int64_t)>& top_k_of,
                   const std::function<RoutedTokens(int64_t)>& tokens_of,
                   const std::function<void(const ProbedLayer&, Findings&)>& probe,
                   const ProbeProgress& progress) {
  const SourceSplit split(sources, c.seed);
  Findings findings(std::ssize(split.measured()), c.draws, c.seed);
  int64_t tokens = 0;
  for (const int64_t layer : c.layers) {
    if (progress) progress(layer);
    const RoutedTokens routed = tokens_of(layer);
    tokens = routed.count();
    probe({layer, top_k_of(layer), routed, split, c}, findings);
    findings.At({layer}).update({{"experts", routed.experts}, {"top_k", top_k_of(layer)}});
  }
  ProbeResult result = {{"width", shape.width},
                        {"experts", shape.experts},
                        {"top_k", shape.top_k},
                        {"tokens", tokens},
                        {"sources", sources},
                        {"measured_sources", split.measured().size()},
                        {"basis_rank", c.basis_rank},
                        {"support", c.support},
                        {"neighbours", c.neighbours},
                        {"anchors", c.anchors},
                        {"controls", c.controls},
                        {"draws", c.draws},
                        {"seed", c.seed}};
  result.update(std::move(findings).Finish());
  return result;
}

}  // namespace

geometry::ProbedShape ProbedShapeOf(const ModelConfig& model, int64_t seq_len) {
  return {model.moe.layers, model.width, model.moe.experts, model.moe.top_k, seq_len};
}

ProbeResult ProbeModel(const Model& model, const Sources& sources, const ProbeConfig& config,
                       const ProbeProgress& progress) {
  const Subject subject(model, sources);
  const auto probe = [&](const ProbedLayer& layer, Findings& findings) {
    const auto require_finite = [&](bool is_finite) {
      if (is_finite) return;
      Fail(ErrorCode::kAborted, "the model has diverged: layer {} has values that are not finite",
           layer.layer);
    };
    require_finite(layer.routed.IsFinite());
    const auto run_expert = [&](int32_t expert, std::span<const float> inputs) {
      std::vector<float> outputs = subject.RunExpert(layer.layer, expert, inputs);
      require_finite(std::ranges::all_of(outputs, [](float y) { return std::isfinite(y); }));
      return outputs;
    };
    ProbeLayer(layer, run_expert, findings);
    if (config.Measures("frozen_route")) ProbeFrozenRoutes(subject, layer, findings);
  };
  return ProbeResult::parse(subject.Lead([&] {
    std::map<int64_t, RoutedTokens> layers = Capture(subject, config);
    const auto take = [&](int64_t layer) { return std::move(layers.at(layer)); };
    const auto top_k = [&](int64_t layer) { return model.router(layer).setup().top_k; };
    return Survey(config, ProbedShapeOf(model.config(), 0), sources.count(), top_k, take, probe,
                  progress)
        .dump();
  }));
}

ProbeResult ProbeCapture(const CaptureFile& capture, const ProbeConfig& config,
                         const ProbeProgress& progress) {
  const auto read = [&](int64_t layer) { return capture.Read(layer, config.tokens, config.seed); };
  const auto probe = [&](const ProbedLayer& layer, Findings& findings) {
    ProbeLayer(layer, {}, findings);
    if (config.Measures("frozen_route"))
      ReportNoLosses(layer.layer, geometry::kNeedsModel, findings);
  };
  const auto top_k = [&](int64_t) { return capture.shape().top_k; };
  return Survey(config, capture.shape(), capture.sources(), top_k, read, probe, progress);
}

}  // namespace starmoe
