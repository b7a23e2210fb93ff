#include <fmt/ranges.h>

#include "engine/base/message.h"
#include "recipes/study/formats.h"
#include "recipes/study/text_table.h"
#include "routing/geometry/statistics.h"

namespace starmoe {
namespace {

using TableRow = std::vector<std::string>;

void AppendContrast(const Contrast& contrast, bool is_baseline, TableRow& row) {
  const auto [low, high] = contrast.IntervalAt();
  row.push_back(is_baseline ? "baseline" : WithInterval(contrast.mean, low, high));
  row.push_back(AsPValue(contrast.holm_p_value));
}

std::vector<size_t> FurtherMetrics(const Comparison& c) {
  std::vector<size_t> further;
  for (size_t m = 0; m < c.metrics.size(); ++m) {
    if (m != c.compared && !(c.study.mixes_tokenizers && IsPerToken(c.metrics[m])))
      further.push_back(m);
  }
  return further;
}

std::string CausalityMark(const Arm& arm) {
  return arm.recipe.model.moe.ProvesCausal(arm.recipe.model.vocab_size) ? "" : " (non-causal)";
}

std::string ArmsTable(const Comparison& c) {
  TextTable rows = {{"arm", "active", c.study.compare, "difference [95%]", "p (Holm)",
                     "experts used", "FLOPs used"}};
  for (const size_t m : FurtherMetrics(c)) rows[0].push_back(c.metrics[m]);
  for (size_t arm = 0; arm < c.arms.size(); ++arm) {
    const Comparison::ArmResult& result = c.arms[arm];
    const Arm& described = c.study.arms[arm];
    const bool diverged = Summarize(result.values[0]).count == 0;
    TableRow row = {described.name + CausalityMark(described),
                    HumanCount(result.footprint.active_parameters),
                    diverged ? "diverged" : MeanAndSpread(c.Compared(arm))};
    AppendContrast(result.contrast, described.baseline == arm, row);
    row.push_back(std::isnan(result.experts_per_token)
                      ? ""
                      : fmt::format("{:.2f}", result.experts_per_token));
    row.push_back(fmt::format("{:.3f}M", static_cast<double>(result.used.flops_per_token) / 1e6));
    for (const size_t m : FurtherMetrics(c)) row.push_back(MeanAndSpread(result.values[m]));
    rows.push_back(row);
  }
  return Markdown(rows);
}

std::string EffectsTable(const Comparison& c) {
  const auto& effects = c.summary_effects.empty() ? c.effects : c.summary_effects;
  if (effects.empty()) return "";
  TextTable rows = {{"effect", fmt::format("on {} [95%]", c.study.compare), "p (Holm)"}};
  for (const auto& [name, contrast] : effects)
    AppendContrast(contrast, /*is_baseline=*/false, rows.emplace_back(1, name));
  return "\n" + Markdown(rows);
}

std::string SummaryTable(const Comparison& c) {
  if (c.summary.empty()) return "";
  const std::vector<Arm>& arms = c.study.arms;
  const bool has_mean = c.summary[0].columns.size() > 1, searches = !c.study.best_over.empty();
  TextTable rows = {{"arm"}};
  for (const Comparison::Search& search : c.summary[0].columns)
    rows[0].push_back(arms[search.best_arm].column);
  if (has_mean) rows[0].emplace_back("mean");
  rows[0].insert(rows[0].end(), {"difference [95%]", "p (Holm)"});
  if (searches) rows[0].push_back("best " + c.study.best_over);
  for (const Comparison::Row& row : c.summary) {
    TableRow line = {row.name + CausalityMark(arms[row.columns[0].best_arm])}, winners;
    for (const Comparison::Search& search : row.columns) {
      line.push_back(MeanAndSpread(search.held_out.values));
      winners.push_back(arms[search.best_arm].tried +
                        (search.at_edge ? " (at the grid's edge)" : ""));
    }
    if (has_mean) line.push_back(MeanAndSpread(row.held_out.values));
    AppendContrast(row.contrast, &row == c.summary.data(), line);
    if (searches) line.push_back(fmt::to_string(fmt::join(winners, ", ")));
    rows.push_back(line);
  }
  return "\n" + Markdown(rows);
}

}  // namespace

std::string AsMarkdown(const Comparison& comparison) {
  return ArmsTable(comparison) + SummaryTable(comparison) + EffectsTable(comparison) + "\n" +
         Resolution(comparison.detectable_effect, comparison.noise_floor) + "\n";
}

}  // namespace starmoe
