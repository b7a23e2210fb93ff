// Writes a comparison for programs: as study.json and study.csv.

#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include "recipes/study/formats.h"
#include "routing/geometry/statistics.h"

namespace starmoe {
namespace {

using nlohmann::ordered_json;

void PutContrast(const Contrast& contrast, ordered_json& entry) {
  const auto [low, high] = contrast.IntervalAt();
  entry.update({{"difference", contrast.mean},
                {"difference_interval", {low, high}},
                {"differences", contrast.differences},
                {"simultaneous_interval", {contrast.simultaneous.low, contrast.simultaneous.high}},
                {"p_value", contrast.p_value},
                {"holm_p_value", contrast.holm_p_value}});
}

ordered_json ArmEntry(const Comparison& c, size_t arm) {
  const auto counts = [](int64_t all, const std::vector<int64_t>& by_layer) {
    return by_layer.empty() ? ordered_json(all) : ordered_json(by_layer);
  };
  const Arm& described = c.study.arms[arm];
  const MoeConfig& moe = described.recipe.model.moe;
  const Comparison::ArmResult& result = c.arms[arm];
  const Summary loss = Summarize(result.values[0]);
  ordered_json entry = {{"name", described.name},
                        {"router", moe.router.type()},
                        {"causal", moe.ProvesCausal(described.recipe.model.vocab_size)},
                        {"experts", counts(moe.experts, moe.experts_by_layer)},
                        {"top_k", counts(moe.top_k, moe.top_k_by_layer)},
                        {"expert_width", moe.expert_width},
                        {"total_parameters", result.footprint.total_parameters},
                        {"active_parameters", result.footprint.active_parameters},
                        {"flops_per_token", result.footprint.flops_per_token},
                        {"experts_per_token", result.experts_per_token},
                        {"train_experts_per_token", result.train_experts_per_token},
                        {"used_flops_per_token", result.used.flops_per_token},
                        {"valid_loss", result.values[0]},
                        {"valid_loss_mean", loss.mean},
                        {"valid_loss_std", loss.deviation},
                        {"baseline", c.study.arms[described.baseline].name}};
  PutContrast(result.contrast, entry);
  entry["metrics"] = ordered_json::object();
  for (size_t m = 1; m < c.metrics.size(); ++m) entry["metrics"][c.metrics[m]] = result.values[m];
  return entry;
}

ordered_json RowEntry(const Comparison& c, const Comparison::Row& row) {
  const bool searches = !c.study.best_over.empty();
  ordered_json columns;
  std::vector<BySeed> winners;
  for (const Comparison::Search& search : row.columns) {
    const Arm& best = c.study.arms[search.best_arm];
    winners.push_back({c.Compared(search.best_arm)});
    ordered_json& column =
        columns[best.column] = {{"arm", best.name}, {"values", winners.back().values}};
    if (!searches) continue;
    column.update({{"best_value", best.tried},
                   {"at_edge", search.at_edge},
                   {"held_out_values", search.held_out.values}});
    for (const size_t arm : search.arms) column["tried"][c.study.arms[arm].tried] = c.Compared(arm);
  }
  ordered_json entry = {{"name", row.name}, {"mean", MeanOf(winners).values}, {"columns", columns}};
  PutContrast(row.contrast, entry);
  if (searches) {
    entry["held_out_mean"] = row.held_out.values;
    entry["at_edge"] = std::ranges::any_of(row.columns, &Comparison::Search::at_edge);
  }
  return entry;
}

// A leading apostrophe stops a spreadsheet from running a name as a formula.
std::string CsvText(const std::string& text) {
  std::string safe = (text.find_first_of("=+-@\t\r") == 0 ? "'" : "") + text;
  if (safe.find_first_of(",\"\r\n") == std::string::npos) return safe;
  return '"' + absl::StrReplaceAll(safe, {{"\"", "\"\""}}) + '"';
}

}  // namespace

std::string AsJson(const Comparison& comparison) {
  const Study& study = comparison.study;
  ordered_json json = {{"seeds", study.seeds}, {"compare", study.compare}};
  if (!study.best_over.empty()) json["best_over"] = study.best_over;
  if (!std::isnan(comparison.noise_floor)) json["noise_floor"] = comparison.noise_floor;
  if (!std::isnan(comparison.detectable_effect))
    json["detectable_effect"] = comparison.detectable_effect;
  for (size_t arm = 0; arm < study.arms.size(); ++arm)
    json["arms"].push_back(ArmEntry(comparison, arm));
  for (const auto& [key, effects] : {std::pair("effects", &comparison.effects),
                                     std::pair("summary_effects", &comparison.summary_effects)}) {
    for (const auto& [name, contrast] : *effects) {
      PutContrast(contrast, json[key].emplace_back(ordered_json{{"name", name}}));
    }
  }
  for (const auto& [first, other] : study.matches) {
    const SizeMismatch mismatch =
        Mismatch(comparison.arms[first].used, comparison.arms[other].used);
    json["matched"].push_back(
        {{"arms", ordered_json::array({study.arms[first].name, study.arms[other].name})},
         {"parameters_mismatch", mismatch.parameters},
         {"flops_mismatch", mismatch.flops},
         {"holds", mismatch.IsSmall()}});
  }
  for (const Comparison::Row& row : comparison.summary)
    json["summary"].push_back(RowEntry(comparison, row));
  return json.dump(1, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

std::string AsCsv(const Comparison& comparison) {
  const Study& study = comparison.study;
  std::string csv = "arm,seed";
  for (const std::string& metric : comparison.metrics) csv += "," + CsvText(metric);
  csv += ",causal";
  for (size_t arm = 0; arm < study.arms.size(); ++arm) {
    const ModelConfig& model = study.arms[arm].recipe.model;
    const bool is_causal = model.moe.ProvesCausal(model.vocab_size);
    for (size_t seed = 0; seed < study.seeds.size(); ++seed) {
      csv += fmt::format("\n{},{}", CsvText(study.arms[arm].name), study.seeds[seed]);
      for (const std::vector<double>& values : comparison.arms[arm].values) {
        csv += std::isnan(values[seed]) ? "," : fmt::format(",{}", values[seed]);
      }
      csv += is_causal ? ",true" : ",false";
    }
  }
  return csv + "\n";
}

}  // namespace starmoe
