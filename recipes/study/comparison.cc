#include "recipes/study/comparison.h"

#include <absl/strings/str_replace.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/metrics_log.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/run/run_folder.h"
#include "recipes/study/comparability.h"
#include "recipes/study/text_table.h"

namespace starmoe {
namespace {

// Averages the metrics that match the pattern, so that router/*/NAME averages the layers.
double MeanOfMatches(const Metrics& metrics, const std::string& pattern) {
  std::vector<double> matches;
  for (const auto& [name, value] : metrics.entries()) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) matches.push_back(std::get<double>(value));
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

// A leading apostrophe stops a spreadsheet from running a name as a formula.
std::string CsvText(const std::string& text) {
  std::string safe = (text.find_first_of("=+-@\t\r") == 0 ? "'" : "") + text;
  if (safe.find_first_of(",\"\r\n") == std::string::npos) return safe;
  return '"' + absl::StrReplaceAll(safe, {{"\"", "\"\""}}) + '"';
}

}  // namespace

Comparison::Comparison(const Study& study)
    : study_(study), columns_(study.metrics), compared_(study.compare == "valid_loss" ? 0 : 1) {
  for (const std::string& first : {study.compare, std::string("valid_loss")}) {
    std::erase(columns_, first);
    columns_.insert(columns_.begin(), first);
  }
  for (size_t arm = 0; arm < study.arms.size(); ++arm) {
    Recipe saved;  // The saved recipe has the vocabulary that the run settled on.
    Fields::Read(ReadSavedRecipe(study.RecipeOf(study.Cell(arm, 0)).out), saved);
    Result& result = results_.emplace_back();
    result.footprint = MeasureFootprint(saved);
    result.values.resize(columns_.size());
    for (size_t seed = 0; seed < study.seeds.size(); ++seed) {
      const Metrics last = FinalMetrics(study.RecipeOf(study.Cell(arm, seed)).out);
      for (size_t c = 0; c < columns_.size(); ++c)
        result.values[c].push_back(MeanOfMatches(last, columns_[c]));
    }
  }
  const auto is_logged = [&](size_t column) {
    return std::ranges::any_of(
        results_, [&](const Result& result) { return Summarize(result.values[column]).count > 0; });
  };
  if (is_logged(0) && !is_logged(compared_)) {
    Reject("compare: no cell of {} has logged a metric like {}", study.out.string(), study.compare);
  }
  for (size_t c = 1; c < columns_.size(); ++c) {
    if (!is_logged(c)) Warn("no arm logs a metric like {}", columns_[c]);
  }
}

std::vector<double> Comparison::MeanOver(const std::vector<size_t>& arms) const {
  std::vector<double> means(study_.seeds.size());
  for (const size_t arm : arms) {
    for (size_t seed = 0; seed < means.size(); ++seed) {
      means[seed] += Compared(arm)[seed] / static_cast<double>(arms.size());
    }
  }
  return means;
}

std::vector<double> Comparison::Changes(const Effect& effect) const {
  std::vector<double> changes = MeanOver(effect.to);
  std::ranges::transform(changes, MeanOver(effect.from), changes.begin(), std::minus());
  return changes;
}

std::string Comparison::EffectsTable() const {
  TextTable rows = {{"effect", fmt::format("on {} [95%]", study_.compare)}};
  for (const Effect& effect : study_.effects) {
    const Summary change = Summarize(Changes(effect));
    rows.push_back({effect.name, WithInterval(change.mean, change.low, change.high)});
  }
  return Markdown(rows);
}

std::string Comparison::Table() const {
  TextTable rows = {{"arm", "active", study_.compare, "difference [95%]"}};
  const auto is_further = [&](const std::string& metric) {
    return metric != study_.compare && !(study_.mixes_tokenizers && IsPerToken(metric));
  };
  std::ranges::copy_if(columns_, std::back_inserter(rows[0]), is_further);
  for (size_t arm = 0; arm < results_.size(); ++arm) {
    const Result& result = results_[arm];
    const Summary d = Summarize(Differences(arm));
    const bool diverged = Summarize(result.values[0]).count == 0;
    const bool causal = study_.arms[arm].recipe.model.moe.IsCausal();
    rows.push_back(
        {study_.arms[arm].name + (causal ? "" : " (non-causal)"),
         HumanCount(result.footprint.active_parameters),
         diverged ? "diverged" : MeanAndSpread(Compared(arm)),
         study_.arms[arm].baseline == arm ? "baseline" : WithInterval(d.mean, d.low, d.high)});
    for (size_t c = 0; c < columns_.size(); ++c) {
      if (is_further(columns_[c])) rows.back().push_back(MeanAndSpread(result.values[c]));
    }
  }

  return Markdown(rows) + (study_.effects.empty() ? "" : "\n" + EffectsTable()) +
         (study_.has_summary ? "\n" + SummaryTable() : "");
}

std::vector<Comparison::Row> Comparison::SummaryRows() const {
  const double sign = study_.better == Better::kLower ? -1 : 1;
  // An arm with a seed that diverged is not the best.
  const auto merit = [&](size_t arm) {
    const Summary summary = Summarize(Compared(arm));
    return std::pair(summary.count, summary.count > 0 ? sign * summary.mean : 0);
  };
  std::vector<Row> rows;
  for (size_t arm = 0; arm < study_.arms.size(); ++arm) {
    const Arm& own = study_.arms[arm];
    auto row = std::ranges::find(rows, own.row, &Row::name);
    if (row == rows.end()) row = rows.insert(row, {own.row});
    const auto rival = std::ranges::find(row->arms, own.column,
                                         [&](size_t other) { return study_.arms[other].column; });
    if (rival == row->arms.end()) {
      row->arms.push_back(arm);
    } else if (merit(arm) > merit(*rival)) {
      *rival = arm;
    }
  }
  return rows;
}

std::string Comparison::SummaryTable() const {
  const std::vector<Row> summary = SummaryRows();
  const bool has_mean = summary[0].arms.size() > 1;
  TextTable rows = {{"arm"}};
  for (const size_t arm : summary[0].arms) rows[0].push_back(study_.arms[arm].column);
  if (has_mean) rows[0].emplace_back("mean");
  for (const Row& row : summary) {
    rows.push_back({row.name});
    for (const size_t arm : row.arms) rows.back().push_back(MeanAndSpread(Compared(arm)));
    if (has_mean) rows.back().push_back(MeanAndSpread(MeanOver(row.arms)));
  }
  return Markdown(rows);
}

std::string Comparison::Json() const {
  using nlohmann::ordered_json;
  const auto counts = [](int64_t all, const std::vector<int64_t>& by_layer) {
    return by_layer.empty() ? ordered_json(all) : ordered_json(by_layer);
  };
  ordered_json study = {{"seeds", study_.seeds}, {"compare", study_.compare}};
  for (size_t arm = 0; arm < results_.size(); ++arm) {
    const Arm& described = study_.arms[arm];
    const MoeConfig& moe = described.recipe.model.moe;
    const Result& result = results_[arm];
    const Summary loss = Summarize(result.values[0]), difference = Summarize(Differences(arm));
    ordered_json entry = {{"name", described.name},
                          {"router", moe.router.type()},
                          {"causal", moe.IsCausal()},
                          {"experts", counts(moe.experts, moe.experts_by_layer)},
                          {"top_k", counts(moe.top_k, moe.top_k_by_layer)},
                          {"expert_width", moe.expert_width},
                          {"total_parameters", result.footprint.total_parameters},
                          {"active_parameters", result.footprint.active_parameters},
                          {"flops_per_token", result.footprint.flops_per_token},
                          {"valid_loss", result.values[0]},
                          {"valid_loss_mean", loss.mean},
                          {"valid_loss_std", loss.deviation},
                          {"baseline", study_.arms[described.baseline].name},
                          {"difference", difference.mean},
                          {"difference_interval", {difference.low, difference.high}},
                          {"differences", Differences(arm)},
                          {"metrics", ordered_json::object()}};
    for (size_t c = 1; c < columns_.size(); ++c) entry["metrics"][columns_[c]] = result.values[c];
    study["arms"].push_back(entry);
  }
  for (const Effect& effect : study_.effects) {
    const Summary change = Summarize(Changes(effect));
    study["effects"].push_back({{"name", effect.name},
                                {"difference", change.mean},
                                {"difference_interval", {change.low, change.high}},
                                {"differences", Changes(effect)}});
  }
  for (const Match& match : study_.matches) {
    const auto [parameters, flops] =
        Mismatch(results_[match.first].footprint, results_[match.other].footprint);
    study["matched"].push_back({{"arms", ordered_json::array({study_.arms[match.first].name,
                                                              study_.arms[match.other].name})},
                                {"parameters_mismatch", parameters},
                                {"flops_mismatch", flops}});
  }
  for (const Row& row : study_.has_summary ? SummaryRows() : std::vector<Row>()) {
    ordered_json entry = {{"name", row.name}, {"mean", MeanOver(row.arms)}};
    for (const size_t arm : row.arms) {
      entry["columns"][study_.arms[arm].column] = {{"arm", study_.arms[arm].name},
                                                   {"values", Compared(arm)}};
    }
    study["summary"].push_back(entry);
  }
  return study.dump(1, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

std::string Comparison::Csv() const {
  std::string csv = "arm,seed";
  for (const std::string& column : columns_) csv += "," + CsvText(column);
  csv += ",causal";
  for (size_t arm = 0; arm < results_.size(); ++arm) {
    for (size_t seed = 0; seed < study_.seeds.size(); ++seed) {
      csv += fmt::format("\n{},{}", CsvText(study_.arms[arm].name), study_.seeds[seed]);
      for (const std::vector<double>& values : results_[arm].values) {
        csv += std::isnan(values[seed]) ? "," : fmt::format(",{}", values[seed]);
      }
      csv += study_.arms[arm].recipe.model.moe.IsCausal() ? ",true" : ",false";
    }
  }
  return csv + "\n";
}

}  // namespace starmoe
