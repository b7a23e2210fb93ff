#pragma once

#include <string>
#include <vector>

#include "recipes/recipe/recipe.h"
#include "recipes/study/direction.h"

namespace starmoe {

inline constexpr const char* kStudyFile = "study.json";

struct Arm {
  std::string name;
  size_t baseline;          // The arm that it is compared with; a baseline has its own index.
  Recipe recipe;            // Each cell sets its own seed and folder.
  std::string row, column;  // Its place in the study's summary.
  std::string tried;        // Its value of the key `best_over`.
  bool is_twin = false;     // It is its baseline, with initial weights that differ by rounding.
};

// The change in the compared metric from the mean of some arms to the mean of others.
struct Effect {
  std::string name;
  std::vector<size_t> from, to;
  std::string summary_name;  // The name without the values of `best_over` and `across`.
};

// Two arms that are declared to have the same size and cost.
struct Match {
  size_t first, other;
};

// Arms, each trained with every seed. A seed gives all arms the same order of samples, and the same
// initial weights wherever names and shapes agree, so their differences are paired.
struct Study {
  Path out;
  std::vector<int64_t> seeds;
  std::vector<std::string> metrics;  // These are reported beside valid_loss.
  std::string compare;               // The metric that differences are taken in.
  bool has_summary;
  std::string best_over;
  Path file;
  Better better = Better::kLower;  // The direction of `compare`, where a best value is sought.
  bool mixes_tokenizers = false;
  std::vector<Arm> arms;
  std::vector<Effect> effects;
  std::vector<Match> matches;

  // A cell is one arm with one seed. All arms of a seed come first, so that pairs finish early.
  size_t cells() const { return arms.size() * seeds.size(); }
  size_t Cell(size_t arm, size_t seed) const { return seed * arms.size() + arm; }
  Recipe RecipeOf(size_t cell) const;

  uint64_t Fingerprint() const;  // A hash of what the cells train.
};

// `name` is a file or a bundled study. Overrides of `out` and `seeds` are the study's; the others
// change the base recipe. Every arm is checked before anything runs.
Study LoadStudy(const std::string& name, const std::vector<std::string>& overrides);

}  // namespace starmoe
