// `starmoe prune` and `starmoe merge`.

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/new_folder.h"
#include "recipes/runner/evaluation.h"
#include "recipes/shrink/merging.h"
#include "recipes/shrink/pruning.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {
namespace {

// Unlike OpenModel, this takes any top_k, since the smaller model may be trained on.
StoredModel Overridden(const ModelArguments& arguments) {
  StoredModel stored(arguments.model);
  stored.Override(arguments.overrides);
  return stored;
}

// Rejects all that can be rejected before any data is read.
class Shrinking {
 public:
  explicit Shrinking(const MergeArguments& arguments)
      : arguments_(arguments),
        stored_(Overridden(arguments)),
        reading_(ScoredReadingOf(arguments, stored_)) {
    SmallerConfig(stored_, arguments.keep);
    CheckIsNewFolder(arguments.out);
    tokenizer_ = arguments.tokenizer.empty() ? ReadableTokenizer(stored_)
                                             : stored_.ChosenTokenizer(arguments.tokenizer);
    const RouterChoice& router = stored_.config().moe.router;
    if (reading_.data.empty() && router->HasCutoffs())
      Reject("--data is needed, to measure the cut-offs of this {} router anew", router.type());
    if (reading_.data.empty()) return;
    CheckEvaluation(reading_, stored_, Mesh());
    samples_ = TaskChoice::Of(stored_)->OpenScoredSamples(reading_, stored_);
  }

  const StoredModel& stored() const { return stored_; }

  // Loads the model for `measure` alone, so that it is gone when the smaller one is made.
  auto OnData(const auto& measure, int64_t host_bytes = 0) const {
    if (reading_.data.empty()) Reject("--data must name what to run {} on", stored_.name());
    Device device(reading_.device.NewBackend());
    device.allocator().ExpectVaryingSizes();
    const Runner runner(
        stored_, device, reading_.device,
        MemoryBudget::Of(reading_, std::max(reading_.seq_len, stored_.UsualLength()), host_bytes));
    Inform("device: {}; {}", device.backend().Description(), Name(runner.precision()));
    const Sources sources = SourcesInOrder(runner.model(), samples_);
    return measure(Subject(runner.model(), sources));
  }

  void Deliver(const LayerBlends& blends, const std::map<std::string, std::string>& files,
               const Json& layers) const {
    WriteSmallerModel(stored_, blends, samples_, tokenizer_.get(), files, arguments_.out);
    if (arguments_.json) return PrintJson({{"out", arguments_.out}, {"layers", layers}});
    for (const auto& [layer, experts] : blends) {
      fmt::print("layer {} has the experts", layer);
      for (const ExpertBlend& blend : experts) fmt::print(" {}", fmt::join(blend.experts, "+"));
      fmt::print("\n");
    }
    Inform("saved {}", arguments_.out);
  }

 private:
  const MergeArguments& arguments_;
  StoredModel stored_;
  EvaluationConfig reading_;
  Samples samples_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace

int RunPrune(const PruneArguments& arguments) {
  const auto config = ReadSettings<PruningConfig>(arguments.settings);
  const Shrinking job(arguments);
  const MoeConfig& moe = job.stored().config().moe;
  const bool is_random = config.score == "random";
  LayerScores scores;
  if (!arguments.scores_file.empty()) {
    if (!arguments.data.empty() && !moe.router->HasCutoffs())
      Reject("give either --data or --scores");
    scores = ReadScores(arguments.scores_file, job.stored(), config.score);
  } else if (!is_random || !arguments.data.empty()) {
    scores = job.OnData([&](const Subject& subject) { return ScoreExperts(subject, config); },
                        config.HostBytes(job.stored().config()));
  }

  LayerBlends blends;
  Json layers;
  for (const int64_t layer : moe.layers) {
    std::vector<double>& own = scores[layer][config.score];
    if (is_random) own = geometry::RandomScores(moe.OfLayer(layer).experts, layer, config.seed);
    blends[layer] = BestExperts(own, arguments.keep, moe.router->ExpertGroups());
    layers.push_back({{"layer", layer}, {"scores", own}});
    for (const ExpertBlend& kept : blends[layer]) layers.back()["kept"].push_back(kept.experts[0]);
  }
  job.Deliver(blends, {{kScoresFile, ScoresAsJson(scores, job.stored())}}, layers);
  return 0;
}

int RunMerge(const MergeArguments& arguments) {
  const Shrinking job(arguments);
  const LayerBlends blends =
      job.OnData([&](const Subject& subject) { return ClusterExperts(subject, arguments.keep); });
  Json layers;
  for (const auto& [layer, experts] : blends) {
    layers.push_back({{"layer", layer}});
    for (const auto& [members, shares] : experts) {
      layers.back()["clusters"].push_back(members);
      layers.back()["shares"].push_back(shares);
    }
  }
  job.Deliver(blends, {}, layers);
  return 0;
}

}  // namespace starmoe::cli
