#include "recipes/study/comparison.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/metrics_log.h"
#include "recipes/model/saved_recipe.h"
#include "routing/geometry/statistics.h"

namespace starmoe {
namespace {

// Averages the metrics that match the pattern, so that router/*/NAME averages the layers.
double MeanOfMatches(const Metrics& metrics, const std::string& pattern) {
  std::vector<double> matches;
  for (const auto& [name, value] : metrics.entries()) {
    const double* scalar = std::get_if<double>(&value);
    if (scalar != nullptr && fnmatch(pattern.c_str(), name.c_str(), 0) == 0)
      matches.push_back(*scalar);
  }
  return Summarize(matches).mean;
}

// Returns the last step's metrics, overlaid with the best step's if the run selects one.
Metrics FinalMetrics(const Path& run) {
  Metrics metrics = ReadScalars(run, ValueAt<int64_t>(ReadSavedRecipe(run), "train.steps"));
  if (const double* best = metrics.Scalar("best_step")) {
    const Metrics at_best = ReadScalars(run, std::llround(*best));
    for (const auto& [name, value] : at_best.entries()) metrics.Set(name, value);
  }
  return metrics;
}

double MeanOverSteps(const Path& run, const std::string& pattern) {
  std::vector<double> values;
  VisitLoggedSteps(run, [&](int64_t, const Metrics& metrics) {
    values.push_back(MeanOfMatches(metrics, pattern));
  });
  return Summarize(values).mean;
}

Comparison::ArmResult ReadArm(const Study& study, size_t arm,
                              const std::vector<std::string>& metrics) {
  Recipe saved;  // The saved recipe has the vocabulary that the run settled on.
  Fields::Read(ReadSavedRecipe(study.RecipeOf(study.Cell(arm, 0)).out), saved);
  Comparison::ArmResult result{MeasureFootprint(saved),
                               std::vector<std::vector<double>>(metrics.size())};
  std::vector<double> in_evaluation, in_training;
  for (size_t seed = 0; seed < study.seeds.size(); ++seed) {
    const Path run = study.RecipeOf(study.Cell(arm, seed)).out;
    const Metrics last = FinalMetrics(run);
    for (size_t m = 0; m < metrics.size(); ++m)
      result.values[m].push_back(MeanOfMatches(last, metrics[m]));
    in_evaluation.push_back(MeanOfMatches(last, "valid_experts_per_token"));
    in_training.push_back(MeanOverSteps(run, "router/*/experts_per_token"));
  }
  result.experts_per_token = Summarize(in_evaluation).mean;
  result.train_experts_per_token = Summarize(in_training).mean;
  result.used = result.footprint;
  if (std::isnan(result.experts_per_token)) return result;
  const MoeConfig& moe = saved.model.moe;
  double extra_experts = 0;
  for (const int64_t layer : moe.layers) {
    extra_experts += result.experts_per_token - static_cast<double>(moe.OfLayer(layer).top_k);
  }
  result.used.flops_per_token +=
      std::llround(6 * extra_experts * static_cast<double>(moe.ExpertShape().weights()));
  return result;
}

void CheckLogged(const Comparison& c) {
  const auto is_logged = [&](size_t metric) {
    return std::ranges::any_of(
        c.arms, [&](const auto& arm) { return Summarize(arm.values[metric]).count > 0; });
  };
  if (is_logged(0) && !is_logged(c.compared)) {
    Reject("compare: no cell of {} has logged a metric like {}", c.study.out.string(),
           c.study.compare);
  }
  for (size_t m = 1; m < c.metrics.size(); ++m) {
    if (!is_logged(m)) Warn("no arm logs a metric like {}", c.metrics[m]);
  }
}

// Values that are not numbers have no order, and so no edge.
bool IsAtEdge(const Study& study, const Comparison::Search& search) {
  std::vector<double> tried;
  for (const size_t arm : search.arms) {
    double value = 0;
    if (!absl::SimpleAtod(absl::StrReplaceAll(study.arms[arm].tried, {{"_", ""}}), &value))
      return false;
    tried.push_back(value);
  }
  const double best = tried[std::ranges::find(search.arms, search.best_arm) - search.arms.begin()];
  return best == std::ranges::min(tried) || best == std::ranges::max(tried);
}

std::vector<Comparison::Row> SummaryRows(const Comparison& c) {
  const std::vector<Arm>& arms = c.study.arms;
  std::vector<Comparison::Row> rows;
  for (size_t arm = 0; arm < arms.size(); ++arm) {
    auto row = std::ranges::find(rows, arms[arm].row, &Comparison::Row::name);
    if (row == rows.end()) row = rows.insert(row, {arms[arm].row});
    auto search = std::ranges::find(
        row->columns, arms[arm].column,
        [&](const Comparison::Search& other) { return arms[other.arms[0]].column; });
    if (search == row->columns.end()) search = row->columns.emplace(search);
    search->arms.push_back(arm);
  }
  for (Comparison::Row& row : rows) {
    std::vector<BySeed> columns;
    for (Comparison::Search& search : row.columns) {
      std::vector<std::vector<double>> candidates;
      candidates.reserve(search.arms.size());
      for (const size_t arm : search.arms) candidates.push_back(c.Compared(arm));
      const Tuned tuned = Tune(candidates, c.study.better);
      search.best_arm = search.arms[tuned.best];
      search.held_out = columns.emplace_back(tuned.held_out);
      search.at_edge = IsAtEdge(c.study, search);
    }
    row.held_out = MeanOf(columns);
    row.contrast = {rows[0].held_out, row.held_out};
  }
  return rows;
}

Contrast ContrastOf(const Effect& effect, const std::function<BySeed(size_t arm)>& value_of) {
  const auto mean = [&](const std::vector<size_t>& arms) {
    std::vector<BySeed> terms(arms.size());
    std::ranges::transform(arms, terms.begin(), value_of);
    return MeanOf(terms);
  };
  return {mean(effect.from), mean(effect.to)};
}

void AddEffects(Comparison& c) {
  const auto as_trained = [&](size_t arm) { return BySeed{c.Compared(arm)}; };
  const auto at_best = [&](size_t arm) {
    return std::ranges::find(c.summary, c.study.arms[arm].row, &Comparison::Row::name)->held_out;
  };
  for (const Effect& effect : c.study.effects) {
    c.effects.push_back({effect.name, ContrastOf(effect, as_trained)});
    if (c.study.best_over.empty() || std::ranges::count(c.summary_effects, effect.summary_name,
                                                        &Comparison::NamedContrast::name) > 0)
      continue;
    c.summary_effects.push_back({effect.summary_name, ContrastOf(effect, at_best)});
  }
}

// Each table is a family. Twins ask no question, so they are in none.
void CorrectFamilies(Comparison& c) {
  const std::vector<Arm>& arms = c.study.arms;
  std::vector<Contrast*> of_arms, of_rows;
  for (size_t arm = 0; arm < arms.size(); ++arm) {
    if (arms[arm].baseline != arm && !arms[arm].is_twin) of_arms.push_back(&c.arms[arm].contrast);
  }
  for (Comparison::Row& row : c.summary) {
    const bool asks = &row != c.summary.data() && !arms[row.columns[0].best_arm].is_twin;
    if (asks) of_rows.push_back(&row.contrast);
  }
  c.detectable_effect = Correct(of_arms);
  if (!of_rows.empty()) c.detectable_effect = Correct(of_rows);
  for (auto* effects : {&c.effects, &c.summary_effects}) {
    std::vector<Contrast*> family;
    for (Comparison::NamedContrast& effect : *effects) family.push_back(&effect.contrast);
    Correct(family);
  }
}

// A rate that is too high is noisier than the one that wins, so only winners' twins count.
double NoiseFloor(const Comparison& c) {
  std::vector<double> squares;
  for (size_t arm = 0; arm < c.arms.size(); ++arm) {
    const Arm& twin = c.study.arms[arm];
    const auto wins = [&](const Comparison::Row& row) {
      return std::ranges::count(row.columns, twin.baseline, &Comparison::Search::best_arm) > 0;
    };
    if (!twin.is_twin || (!c.summary.empty() && std::ranges::none_of(c.summary, wins))) continue;
    for (size_t seed = 0; seed < c.study.seeds.size(); ++seed) {
      squares.push_back(std::pow(c.Compared(arm)[seed] - c.Compared(twin.baseline)[seed], 2));
    }
  }
  return std::sqrt(Summarize(squares).mean / 2);
}

}  // namespace

Comparison Compare(const Study& study) {
  Comparison c{study, study.metrics, study.compare == "valid_loss" ? 0U : 1U};
  for (const std::string& first : {study.compare, std::string("valid_loss")}) {
    std::erase(c.metrics, first);
    c.metrics.insert(c.metrics.begin(), first);
  }
  for (size_t arm = 0; arm < study.arms.size(); ++arm) {
    c.arms.push_back(ReadArm(study, arm, c.metrics));
    c.arms[arm].contrast = {{c.Compared(study.arms[arm].baseline)}, {c.Compared(arm)}};
  }
  CheckLogged(c);
  if (study.has_summary) c.summary = SummaryRows(c);
  AddEffects(c);
  CorrectFamilies(c);
  c.noise_floor = NoiseFloor(c);
  return c;
}

void CheckMatchedInUse(const Comparison& comparison) {
  for (const auto& [first, other] : comparison.study.matches) {
    CheckMatched(comparison.study.arms[first].name, comparison.arms[first].used,
                 comparison.study.arms[other].name, comparison.arms[other].used);
  }
}

}  // namespace starmoe
