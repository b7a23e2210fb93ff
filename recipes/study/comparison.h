#pragma once

#include <string>
#include <vector>

#include "recipes/study/comparability.h"
#include "recipes/study/inference.h"

namespace starmoe {

// A study's results, read from its run folders once every cell has been run.
struct Comparison {
  struct ArmResult {
    Footprint footprint;
    std::vector<std::vector<double>> values;  // [metric][seed]; NaN where there is none.
    // The experts that a token really visited, in the last evaluation and over the logged steps.
    double experts_per_token, train_experts_per_token;
    Footprint used;     // The footprint with the FLOPs of `experts_per_token`.
    Contrast contrast;  // Against its baseline, which may be the arm itself.
  };

  struct NamedContrast {
    std::string name;
    Contrast contrast;
  };

  // One column of a row in the summary: the arms that differ only in the key `best_over`.
  struct Search {
    std::vector<size_t> arms;
    size_t best_arm;
    BySeed held_out;
    bool at_edge;
  };

  struct Row {
    std::string name;
    std::vector<Search> columns;
    BySeed held_out;    // The mean over the columns.
    Contrast contrast;  // Against the first row.
  };

  const std::vector<double>& Compared(size_t arm) const { return arms[arm].values[compared]; }

  const Study& study;
  std::vector<std::string> metrics;  // valid_loss, and then the study's metrics.
  size_t compared;                   // The compared metric's index among them.
  std::vector<ArmResult> arms;
  std::vector<NamedContrast> effects;
  std::vector<Row> summary;
  std::vector<NamedContrast> summary_effects;  // With `best_over`: each arm at its own best value.
  double noise_floor = NAN;                    // The deviation that rounding alone gives one run.
  double detectable_effect = NAN;
};

Comparison Compare(const Study& study);

// Rejects arms that are declared as matched, but whose routers have used unlike FLOPs.
void CheckMatchedInUse(const Comparison& comparison);

}  // namespace starmoe
