#include <fmt/format.h>

#include "engine/base/message.h"
#include "recipes/report/html.h"
#include "recipes/report/sections.h"

namespace starmoe::report {
namespace {

// A forest plot of the paired differences of arms, or of effects.
std::string DifferenceChart(const Json& entries, const std::string& metric) {
  Forest forest{"change in " + metric, 0, {{"", {Colour(0)}}}};
  for (const Json& entry : entries) {
    if (TextAt(entry, "baseline") == TextAt(entry, "name")) continue;
    Estimate difference = EstimateAt(entry, "difference");
    difference.seeds = NumbersAt(entry, "differences");
    forest.rows.push_back({TextAt(entry, "name"), {difference}});
  }
  return ForestChart(forest);
}

std::string CountAt(const Json& object, const char* key) {
  return std::isnan(NumberAt(object, key)) ? "" : HumanCount(NumberAt(object, key));
}

std::string ArmTable(const Json& study, const std::string& metric, const std::string& suffix) {
  TextTable rows = {{"arm", "parameters", "active", "FLOPs a token", metric, "difference [95%]"}};
  for (const Json& arm : ListAt(study, "arms")) {
    const Estimate d = EstimateAt(arm, "difference");
    const std::string values =
        MeanAndSpread(NumbersAt(metric == "valid_loss" ? arm : Member(arm, "metrics"), metric));
    rows.push_back(
        {TextAt(arm, "name"), CountAt(arm, "total_parameters"), CountAt(arm, "active_parameters"),
         CountAt(arm, "flops_per_token"), values.empty() ? "no result" : values,
         TextAt(arm, "baseline") == TextAt(arm, "name") ? "baseline"
                                                        : WithInterval(d.value, d.low, d.high)});
  }
  std::string note = "Each difference is from the baseline above it, seed by seed.";
  for (const Json& match : ListAt(study, "matched")) {
    const Json& arms = ListAt(match, "arms");
    if (arms.size() != 2 || !arms[0].is_string() || !arms[1].is_string()) continue;
    note += fmt::format(" {} and {} are matched within {:.2f}% in parameters and {:.2f}% in FLOPs.",
                        arms[0].get<std::string>(), arms[1].get<std::string>(),
                        100 * NumberAt(match, "parameters_mismatch"),
                        100 * NumberAt(match, "flops_mismatch"));
  }
  return Table("Arms" + suffix, rows, note);
}

std::string SummaryTable(const Json& study, const std::string& metric, const std::string& suffix) {
  const Json& summary = ListAt(study, "summary");
  if (summary.empty()) return "";
  TextTable rows = {{"arm"}};
  for (const auto& column : Member(summary[0], "columns").items()) rows[0].push_back(column.key());
  for (const Json& row : summary) {
    rows.push_back({TextAt(row, "name")});
    for (size_t c = 1; c < rows[0].size(); ++c) {
      rows.back().push_back(
          MeanAndSpread(NumbersAt(Member(Member(row, "columns"), rows[0][c]), "values")));
    }
    rows.back().push_back(MeanAndSpread(NumbersAt(row, "mean")));
  }
  rows[0].emplace_back("mean");
  return Table("Summary of " + metric + suffix, rows,
               "Where the study searches a key, each entry is that of its best value, which "
               "flatters it a little. ± is the standard deviation over seeds.");
}

}  // namespace

std::string Comparisons(const Records& records) {
  std::string html;
  for (const auto& [name, study] : records.studies) {
    const std::string metric = TextAt(study, "compare"),
                      suffix = records.names.size() > 1 ? ": " + name : "";
    html +=
        SummaryTable(study, metric, suffix) +
        Grid(Figure("Paired differences" + suffix, DifferenceChart(ListAt(study, "arms"), metric),
                    "Each arm less its baseline. Small dots are seeds, and the bar is Student's "
                    "95% interval, with no correction for the number of arms. A bar that crosses 0 "
                    "settles nothing.") +
             Figure("Main effects" + suffix, DifferenceChart(ListAt(study, "effects"), metric),
                    "What one change does, averaged over the other factors' settings and paired by "
                    "seed. Dots and bars are as for the differences.")) +
        ArmTable(study, metric, suffix);
  }
  return html;
}

}  // namespace starmoe::report
