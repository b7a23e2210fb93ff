#include <fmt/format.h>

#include "engine/base/message.h"
#include "recipes/report/html.h"
#include "recipes/report/sections.h"
#include "routing/geometry/statistics.h"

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
  TextTable rows = {{"arm", "parameters", "active", "experts used", "FLOPs a token", metric,
                     "difference [95%]", "p (Holm)"}};
  for (const Json& arm : ListAt(study, "arms")) {
    const Estimate d = EstimateAt(arm, "difference");
    const std::string values =
        MeanAndSpread(NumbersAt(metric == "valid_loss" ? arm : Member(arm, "metrics"), metric));
    const double experts = NumberAt(arm, "experts_per_token");
    rows.push_back(
        {TextAt(arm, "name"), CountAt(arm, "total_parameters"), CountAt(arm, "active_parameters"),
         std::isnan(experts) ? "" : fmt::format("{:.2f}", experts),
         CountAt(arm,
                 arm.contains("used_flops_per_token") ? "used_flops_per_token" : "flops_per_token"),
         values.empty() ? "no result" : values,
         TextAt(arm, "baseline") == TextAt(arm, "name") ? "baseline"
                                                        : WithInterval(d.value, d.low, d.high),
         AsPValue(NumberAt(arm, "holm_p_value"))});
  }
  std::string note = "Each difference is from the baseline above it, seed by seed.";
  if (study.contains("detectable_effect"))
    note += " " + Resolution(NumberAt(study, "detectable_effect"), NumberAt(study, "noise_floor"));
  for (const Json& match : ListAt(study, "matched")) {
    const Json& arms = ListAt(match, "arms");
    if (arms.size() != 2 || !arms[0].is_string() || !arms[1].is_string()) continue;
    note += fmt::format(
        " {} and {} {} {:.2f}% in parameters and {:.2f}% in FLOPs.", arms[0].get<std::string>(),
        arms[1].get<std::string>(),
        Member(match, "holds") == false ? "are not matched: they differ by" : "are matched within",
        100 * NumberAt(match, "parameters_mismatch"), 100 * NumberAt(match, "flops_mismatch"));
  }
  return Table("Arms" + suffix, rows, note);
}

// Studies of the first edition have no held-out values.
std::string SummaryTable(const Json& study, const std::string& metric, const std::string& suffix) {
  const Json& summary = ListAt(study, "summary");
  if (summary.empty()) return "";
  const bool searches = study.contains("best_over");
  std::vector<std::string> columns;
  for (const auto& column : Member(summary[0], "columns").items()) columns.push_back(column.key());
  TextTable rows = {{"arm"}};
  rows[0].insert(rows[0].end(), columns.begin(), columns.end());
  if (columns.size() > 1) rows[0].emplace_back("mean");
  rows[0].insert(rows[0].end(), {"difference [95%]", "p (Holm)"});
  for (const Json& row : summary) {
    std::vector<std::string>& line = rows.emplace_back(1, TextAt(row, "name"));
    for (const std::string& name : columns) {
      const Json& column = Member(Member(row, "columns"), name);
      line.push_back(MeanAndSpread(NumbersAt(column, searches ? "held_out_values" : "values")));
      if (!searches) continue;
      line.back() += " at " + TextAt(column, "best_value") +
                     (Member(column, "at_edge") == true ? ", the grid's edge" : "");
    }
    if (columns.size() > 1)
      line.push_back(MeanAndSpread(NumbersAt(row, searches ? "held_out_mean" : "mean")));
    const Estimate d = EstimateAt(row, "difference");
    line.push_back(&row == &summary[0] ? "baseline" : WithInterval(d.value, d.low, d.high));
    line.push_back(AsPValue(NumberAt(row, "holm_p_value")));
  }
  const std::string search =
      "Each seed is scored at the " + TextAt(study, "best_over") +
      " that is best on the other seeds. The value that is named is the best on all. ";
  return Table("Summary of " + metric + suffix, rows,
               (searches ? search : "") + "± is the standard deviation over seeds.");
}

// The metric against the searched key, for one column of the summary.
std::string SearchChart(const Json& study, const std::string& column, const std::string& metric) {
  std::vector<Series> series;
  Axes axes{TextAt(study, "best_over"), metric, Axes::Kind::kPositions};
  for (const Json& row : ListAt(study, "summary")) {
    Series one{TextAt(row, "name"), {Colour(series.size())}};
    const Json& tried = Member(Member(Member(row, "columns"), column), "tried");
    axes.names.clear();
    for (const auto& value : tried.items()) {
      const Summary summary = Summarize(NumbersAt(tried, value.key()));
      one.points[static_cast<double>(axes.names.size())] = {summary.mean, summary.low,
                                                            summary.high};
      axes.names.push_back(value.key());
    }
    series.push_back(std::move(one));
  }
  return LineChart(std::move(series), axes);
}

std::string SearchFigures(const Json& study, const std::string& metric, const std::string& suffix) {
  const Json& summary = ListAt(study, "summary");
  if (!study.contains("best_over") || summary.empty()) return "";
  std::string html = Figure("Differences at the best values" + suffix,
                            DifferenceChart(Json(summary.begin() + 1, summary.end()), metric),
                            "Each arm less the first, with each at its own best value. Dots are "
                            "seeds, and the bar is the 95% interval.");
  for (const auto& column : Member(summary[0], "columns").items()) {
    html += Figure(fmt::format("{} against {}{}", column.key(), TextAt(study, "best_over"), suffix),
                   SearchChart(study, column.key(), metric),
                   "The mean over seeds and its 95% interval. If the best lies at either end, a "
                   "value beyond the grid may be better.");
  }
  return html;
}

}  // namespace

std::string Comparisons(const Records& records) {
  std::string html;
  for (const auto& [name, study] : records.studies) {
    const std::string metric = TextAt(study, "compare"),
                      suffix = records.names.size() > 1 ? ": " + name : "";
    const char* effects = study.contains("summary_effects") ? "summary_effects" : "effects";
    html +=
        SummaryTable(study, metric, suffix) +
        Grid(SearchFigures(study, metric, suffix) +
             Figure("Paired differences" + suffix, DifferenceChart(ListAt(study, "arms"), metric),
                    "Each arm less its baseline. Small dots are seeds, and the bar is Student's "
                    "95% interval; only the table's p-values correct for the number of arms. A bar "
                    "that crosses 0 "
                    "settles nothing.") +
             Figure("Main effects" + suffix, DifferenceChart(ListAt(study, effects), metric),
                    "What one change does, averaged over the other factors' settings and paired by "
                    "seed. Dots and bars are as for the differences.")) +
        ArmTable(study, metric, suffix);
  }
  return html;
}

}  // namespace starmoe::report
