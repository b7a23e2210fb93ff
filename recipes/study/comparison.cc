#include "recipes/study/comparison.h"

#include <absl/strings/str_replace.h>
#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "engine/base/message.h"
#include "engine/io/metrics_log.h"
#include "recipes/run/run_folder.h"

namespace starmoe {
namespace {

// The mean of the metrics that match, so that router/*/NAME averages the layers.
double MeanOfMatches(const Metrics& metrics, const std::string& pattern) {
  std::vector<double> matches;
  for (const auto& [name, value] : metrics.entries()) {
    if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) matches.push_back(std::get<double>(value));
  }
  return Summarize(matches).mean;
}

std::string MeanAndSpread(const std::vector<double>& values) {
  const Summary summary = Summarize(values);
  if (summary.count == 0) return "";
  const auto show = [tiny = summary.mean != 0 && std::abs(summary.mean) < 1e-3](double value) {
    return tiny ? fmt::format("{:.1e}", value) : fmt::format("{:.4f}", value);
  };
  return show(summary.mean) + (summary.count > 1 ? " ± " + show(summary.deviation) : "") +
         (summary.count < std::ssize(values)
              ? fmt::format(" ({} of {})", summary.count, values.size())
              : "");
}

// A leading apostrophe stops a spreadsheet from running a name as a formula.
std::string CsvText(const std::string& text) {
  std::string safe = (text.find_first_of("=+-@\t\r") == 0 ? "'" : "") + text;
  if (safe.find_first_of(",\"\r\n") == std::string::npos) return safe;
  return '"' + absl::StrReplaceAll(safe, {{"\"", "\"\""}}) + '"';
}

// `precision: auto` may have meant one thing on one machine, and another on the next.
void WarnOfMixedPrecision(const Study& study) {
  std::map<std::string, std::string> folder_with;
  for (size_t cell = 0; cell < study.cells(); ++cell) {
    const Recipe recipe = study.RecipeOf(cell);
    if (recipe.device.precision != DeviceConfig::Precision::kAuto) continue;
    folder_with.try_emplace(ReadSavedRecipe(recipe.out).Find("precision")->text, recipe.out);
  }
  if (folder_with.size() < 2) return;
  Warn("this study mixes precisions: {} was trained in fp32, and {} in bf16", folder_with["fp32"],
       folder_with["bf16"]);
}

}  // namespace

Comparison::Comparison(const Study& study) : study_(study), columns_(study.metrics) {
  WarnOfMixedPrecision(study);
  std::erase(columns_, "valid_loss");
  columns_.insert(columns_.begin(), "valid_loss");
  for (size_t arm = 0; arm < study.arms.size(); ++arm) {
    Recipe saved;  // Has the vocabulary that the run settled on.
    Fields::Read(ReadSavedRecipe(study.RecipeOf(study.Cell(arm, 0)).out), saved);
    Result& result = results_.emplace_back();
    result.footprint = MeasureFootprint(saved);
    result.values.resize(columns_.size());
    for (size_t seed = 0; seed < study.seeds.size(); ++seed) {
      const Recipe recipe = study.RecipeOf(study.Cell(arm, seed));
      const Metrics last = ReadScalars(recipe.out, recipe.train.steps);
      for (size_t c = 0; c < columns_.size(); ++c)
        result.values[c].push_back(MeanOfMatches(last, columns_[c]));
    }
  }
  for (size_t c = 1; c < columns_.size(); ++c) {
    const auto logged = [c](const Result& result) { return Summarize(result.values[c]).count > 0; };
    if (std::ranges::none_of(results_, logged)) Warn("no arm logs a metric like {}", columns_[c]);
  }
}

Summary Comparison::Difference(size_t arm) const {
  std::vector<double> differences(study_.seeds.size());
  std::ranges::transform(results_[arm].values[0], results_[study_.arms[arm].baseline].values[0],
                         differences.begin(), std::minus());
  return Summarize(differences);
}

std::string Comparison::Table() const {
  std::vector<std::vector<std::string>> rows = {
      {"arm", "active", "valid_loss", "difference [95%]"}};
  rows[0].insert(rows[0].end(), columns_.begin() + 1, columns_.end());
  for (size_t arm = 0; arm < results_.size(); ++arm) {
    const Result& result = results_[arm];
    const Summary d = Difference(arm);
    const std::string interval =
        d.count > 1 ? fmt::format(" [{:+.4f}, {:+.4f}]", d.low, d.high) : "";
    const std::string difference = d.count > 0 ? fmt::format("{:+.4f}{}", d.mean, interval) : "";
    const std::string loss = MeanAndSpread(result.values[0]);
    const bool causal = study_.arms[arm].recipe.model.moe.IsCausal();
    rows.push_back({study_.arms[arm].name + (causal ? "" : " (non-causal)"),
                    HumanCount(result.footprint.active_parameters),
                    loss.empty() ? "diverged" : loss,
                    study_.arms[arm].baseline == arm ? "baseline" : difference});
    for (size_t c = 1; c < columns_.size(); ++c)
      rows.back().push_back(MeanAndSpread(result.values[c]));
  }

  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
  }
  std::vector<std::string> rule(widths.size());
  std::ranges::transform(widths, rule.begin(),
                         [](size_t width) { return std::string(width, '-'); });
  rows.insert(rows.begin() + 1, rule);
  std::string table;
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) table += fmt::format("| {:{}} ", row[c], widths[c]);
    table += "|\n";
  }
  return table;
}

std::string Comparison::Json() const {
  using nlohmann::ordered_json;
  ordered_json study = {{"seeds", study_.seeds}};
  for (size_t arm = 0; arm < results_.size(); ++arm) {
    const Arm& described = study_.arms[arm];
    const MoeConfig& moe = described.recipe.model.moe;
    const Result& result = results_[arm];
    const Summary loss = Summarize(result.values[0]), difference = Difference(arm);
    ordered_json entry = {{"name", described.name},
                          {"router", moe.router.type()},
                          {"causal", moe.IsCausal()},
                          {"experts", moe.experts},
                          {"top_k", moe.top_k},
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
                          {"metrics", ordered_json::object()}};
    for (size_t c = 1; c < columns_.size(); ++c) entry["metrics"][columns_[c]] = result.values[c];
    study["arms"].push_back(entry);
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
