#include "recipes/probe/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "engine/base/jobs.h"
#include "recipes/probe/frozen_route.h"
#include "recipes/probe/redundancy.h"

namespace starmoe {
namespace {

using geometry::Findings;
using geometry::ProbeConfig;
using geometry::ProbedLayer;
using geometry::RoutedTokens;
using geometry::SourceSplit;

using UseTokens = std::function<void(int64_t layer, const RoutedTokens&)>;

// Does what models and captures have in common. `probe` gets each layer that `read` hands over.
ProbeResult Survey(const ProbeConfig& c, const geometry::ProbedShape& shape, int64_t sources,
                   const std::function<int64_t(int64_t)>& top_k_of,
                   const std::function<void(const UseTokens&)>& read,
                   const std::function<void(const ProbedLayer&, Findings&)>& probe,
                   const ProbeProgress& progress) {
  const SourceSplit split(sources, c.seed);
  Findings findings(std::ssize(split.measured()), c.draws, c.seed);
  int64_t tokens = 0;
  read([&](int64_t layer, const RoutedTokens& routed) {
    if (progress) progress(layer);
    tokens = routed.count();
    probe({layer, top_k_of(layer), routed, split, c}, findings);
    findings.At({layer}).update({{"experts", routed.experts}, {"top_k", top_k_of(layer)}});
  });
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

// The analysis has the Gram matrix of all bases, and three copies of those. Each thread has a few
// moment matrices and one expert's tokens, which for a busy expert are four times its share. Those
// are held twice for a moment, while the expert's outputs are computed.
int64_t ProbeBytes(const ModelConfig& model, const ProbeConfig& config) {
  const int64_t width = model.width, directions = model.moe.experts * config.basis_rank;
  const int64_t cloud =
      std::min(config.tokens, 4 * config.tokens * model.moe.top_k / model.moe.experts);
  const int64_t threads = std::min<int64_t>(ThreadCount(), model.moe.experts);
  const int64_t points = cloud + std::min(threads * cloud, config.tokens * model.moe.top_k);
  return config.tokens * BytesOfKeptToken(model) + 4 * directions * directions +
         24 * width * directions + 32 * threads * width * width + 4 * width * points;
}

ProbeResult ProbeModel(const Model& model, const Sources& sources, const ProbeConfig& config,
                       const ProbeProgress& progress) {
  const Subject subject(model, sources);
  const auto probe = [&](const ProbedLayer& layer, Findings& findings) {
    RequireFinite(layer.routed.IsFinite(), layer.layer);
    const auto run_expert = [&](int32_t expert, std::span<const float> inputs) {
      std::vector<float> outputs = subject.RunExpert(layer.layer, expert, inputs);
      RequireFinite(std::ranges::all_of(outputs, [](float y) { return std::isfinite(y); }),
                    layer.layer);
      return outputs;
    };
    ProbeLayer(layer, run_expert, findings);
    if (config.Measures("frozen_route")) ProbeFrozenRoutes(subject, layer, findings);
    if (config.Measures("redundancy")) ProbeRedundancy(subject, layer, run_expert, findings);
  };
  return ProbeResult::parse(subject.Lead([&] {
    const auto take = [&](const UseTokens& use) {
      subject.KeepTokens(config.layers, config.tokens, config.seed,
                         std::numeric_limits<int64_t>::max(), use);
    };
    const auto top_k = [&](int64_t layer) { return model.router(layer).setup().top_k; };
    return Survey(config, ProbedShapeOf(model.config(), 0), sources.count(), top_k, take, probe,
                  progress)
        .dump();
  }));
}

ProbeResult ProbeCapture(const CaptureFile& capture, const ProbeConfig& config,
                         const ProbeProgress& progress) {
  const auto read = [&](const UseTokens& use) {
    for (const int64_t layer : config.layers)
      use(layer, capture.Read(layer, config.tokens, config.seed));
  };
  const auto probe = [&](const ProbedLayer& layer, Findings& findings) {
    ProbeLayer(layer, {}, findings);
    if (config.Measures("frozen_route"))
      ReportNoLosses(layer.layer, geometry::kNeedsModel, findings);
    if (config.Measures("redundancy"))
      findings.Unmeasured({layer.layer}, "redundancy", geometry::kNeedsModel);
  };
  const auto top_k = [&](int64_t) { return capture.shape().top_k; };
  return Survey(config, capture.shape(), capture.sources(), top_k, read, probe, progress);
}

}  // namespace starmoe
