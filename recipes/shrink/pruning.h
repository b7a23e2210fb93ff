#pragma once

#include "recipes/probe/subject.h"
#include "recipes/shrink/smaller_model.h"
#include "routing/geometry/expert_scores.h"

namespace starmoe {

inline constexpr const char* kScoresFile = "scores.json";

struct PruningConfig {
  std::string score = "reap";
  int64_t seed = 0;

  void Describe(Fields& f);

  // The host memory that measuring the score takes.
  int64_t HostBytes(const ModelConfig& model) const;
};

using LayerScores = std::map<int64_t, geometry::ExpertScores>;

// Measures the four scores that one pass gives, and also config.score if it is another.
LayerScores ScoreExperts(const Subject& subject, const PruningConfig& config);

// Gives the content of a scores file, which names the weights that it is for.
std::string ScoresAsJson(const LayerScores& scores, const StoredModel& stored);

// Reads such a file, or the one in a pruned model. Rejects it unless it has `score` for this model.
LayerScores ReadScores(const Path& path, const StoredModel& stored, const std::string& score);

// Keeps the best of each group. Among equals, the lower index stays.
std::vector<ExpertBlend> BestExperts(const std::vector<double>& scores, int64_t keep,
                                     int64_t groups);

}  // namespace starmoe
