#include <functional>

#include "recipes/report/census_tables.h"
#include "recipes/report/html.h"
#include "recipes/report/probe_summary.h"
#include "recipes/report/sections.h"
#include "routing/geometry/statistics.h"

namespace starmoe::report {
namespace {

// The rows of a forest plot: a run's layers and positions, or the groups of an overlay.
struct View {
  // Makes the rows for these statistics of a list or, with no list, of the layers themselves.
  std::function<std::vector<Forest::Row>(const std::string& list,
                                         const std::vector<std::string>& names)>
      rows;
  std::string bars;             // The caption's note on the bars.
  std::string index_bars = {};  // The note for ESSI, which has no bootstrap.
};

std::string LayerName(const Json& layer) { return "layer " + TextAt(layer, "layer"); }

View ByLayer(const Json& probes) {
  const auto rows = [&probes](const std::string& list, const std::vector<std::string>& names) {
    std::vector<Forest::Row> all;
    const auto add = [&](const std::string& label, const Json& entry) {
      all.push_back({label});
      for (const std::string& name : names) all.back().estimates.push_back(EstimateAt(entry, name));
    };
    for (const Json& layer : ListAt(probes, "layers")) {
      if (list.empty()) add(LayerName(layer), layer);
      for (const Json& entry : ListAt(layer, list))
        add(LayerName(layer) + ", j = " + TextAt(entry, "position"), entry);
    }
    if (all.size() > 1)
      add("mean", list.empty() ? Member(probes, "macro") : Member(Member(probes, "macro"), list));
    return all;
  };
  return {rows, " Bars are 95% bootstrap intervals over sources."};
}

// A run's mean over its layers and positions, with the bootstrap's interval where there is one.
Estimate MeanOfRun(const Json& probes, const std::string& list, const std::string& name) {
  const Json& macro = Member(probes, "macro");
  if (!list.empty() || macro.contains(name))
    return EstimateAt(list.empty() ? macro : Member(macro, list), name);
  std::vector<double> values;
  for (const Json& layer : ListAt(probes, "layers")) values.push_back(NumberAt(layer, name));
  return {Summarize(values).mean};
}

Estimate MeanOfGroup(const RunGroup& group, const std::string& list, const std::string& name) {
  if (group.runs.size() == 1) return MeanOfRun(group.runs[0].probes, list, name);
  std::vector<double> seeds;
  seeds.reserve(group.runs.size());
  for (const RunRecord& run : group.runs) seeds.push_back(MeanOfRun(run.probes, list, name).value);
  const Summary summary = Summarize(seeds);
  return {summary.mean, summary.low, summary.high, seeds};
}

View ByGroup(const Overlay& overlay) {
  const auto rows = [&overlay](const std::string& list, const std::vector<std::string>& names) {
    std::vector<Forest::Row> all;
    for (const RunGroup* group : overlay) {
      all.push_back({group->name});
      for (const std::string& name : names)
        all.back().estimates.push_back(MeanOfGroup(*group, list, name));
    }
    return all;
  };
  return {
      rows,
      " Layers are averaged. Bars are 95% intervals over seeds, or for a lone run over sources.",
      " Layers are averaged, and bars are 95% intervals over seeds."};
}

std::string IndexFigure(const View& view, const char* title, const std::string& name,
                        const std::string& note) {
  return Figure(
      title,
      ForestChart({"between experts over within one",
                   1,
                   {{"actual routes", {Colour(0)}}, {"shuffled routes", {Canvas::kMuted, true}}},
                   view.rows("", {name, name + "_null"})}),
      note + view.index_bars);
}

std::string Forests(const View& view) {
  const std::vector<std::pair<std::string, Pen>> factorial = {{"A actual", {Colour(0)}},
                                                              {"A alt", {Colour(1)}},
                                                              {"T s", {Colour(2)}},
                                                              {"T r", {Colour(3)}},
                                                              {"D", {Canvas::kInk}}};
  return IndexFigure(
             view, "ESSI against its null", "essi",
             "How far apart the experts' input subspaces are, over how far one expert's own "
             "neighbourhoods stray. Noise alone can give 1, so read the gap from the hollow dot.") +
         IndexFigure(view, "Affine ESSI", "affine_essi",
                     "Affine ESSI also sees experts whose inputs differ in their means alone.") +
         IndexFigure(view, "ESSI of the outputs", "output_essi",
                     "ESSI of the experts' outputs. Their weights differ, so the null is high "
                     "too; the gap is routing's part.") +
         Figure("Route coherence",
                ForestChart({"control's residual over the route's",
                             1,
                             {{"", {Colour(0)}}},
                             view.rows("", {"coherence"})}),
                "Above 1, a token lies closer to its own experts' joint span than to that of "
                "equally busy others." +
                    view.bars) +
         Figure("The prefix-controlled factorial",
                ForestChart({"share of the residual", 0, factorial,
                             view.rows("factorial", {"a_actual", "a_alt", "t_s", "t_r", "d"})}),
                "A is the selected expert's lead over its best rival, after the actual earlier "
                "experts or after others. T is what the actual ones do to each. D = A actual − A "
                "alt is above 0 if routes are complementary, and below if they overlap." +
                    view.bars) +
         Figure("Replacing the leader or its followers",
                ForestChart({"rise in loss",
                             0,
                             {{"leader", {Colour(0)}}, {"followers", {Colour(1)}}},
                             view.rows("", {"leader_damage", "follower_damage"})}),
                "With all routes frozen, one layer's experts are swapped for equally busy ones "
                "that keep the gates." +
                    view.bars);
}

std::string PositionFigures(const std::vector<Series>& gains, const std::vector<Series>& contrasts,
                            const std::string& bars) {
  return Figure(
             "Gain by position",
             LineChart(gains, {"position in the route", "fall in loss", Axes::Kind::kPositions, 0}),
             "What adding each token's j-th expert does, with all routes and gates frozen. Above 0 "
             "it helps." +
                 bars) +
         Figure("The naive contrast",
                LineChart(contrasts, {"position in the route", "share of the residual",
                                      Axes::Kind::kPositions, 0}),
                "The j-th expert is compared with a control route's. That changes the expert and "
                "its context at once, which the factorial does not." +
                    bars);
}

std::vector<Series> PositionsByLayer(const Json& probes, const char* list, const char* name) {
  std::vector<Series> series;
  for (const Json& layer : ListAt(probes, "layers")) {
    series.push_back({LayerName(layer), {Colour(series.size())}});
    for (const Json& entry : ListAt(layer, list)) {
      if (const double at = NumberAt(entry, "position"); at > 0)
        series.back().points[at] = EstimateAt(entry, name);
    }
  }
  return series;
}

std::vector<Series> PositionsByGroup(const Overlay& overlay, const char* list, const char* name) {
  std::vector<Series> series;
  for (const RunGroup* group : overlay) {
    std::map<double, std::vector<double>> by_seed;
    for (const RunRecord& run : group->runs) {
      std::map<double, std::vector<double>> by_layer;
      for (const Series& layer : PositionsByLayer(run.probes, list, name)) {
        for (const auto& [at, estimate] : layer.points) by_layer[at].push_back(estimate.value);
      }
      for (const auto& [at, values] : by_layer) by_seed[at].push_back(Summarize(values).mean);
    }
    series.push_back({group->name, {Colour(series.size())}});
    for (const auto& [at, values] : by_seed) {
      const Summary summary = Summarize(values);
      series.back().points[at] = {summary.mean, summary.low, summary.high};
    }
  }
  return series;
}

std::string CoreFigure(const Json& probes) {
  std::vector<Series> series;
  for (const Json& layer : ListAt(probes, "layers")) {
    const std::string colour = Colour(series.size() / 2);
    Series actual{LayerName(layer), {colour}}, null{"", {colour, true}};
    for (const Json& core : ListAt(layer, "shared_core")) {
      const double at = NumberAt(core, "directions");
      if (std::isnan(at)) continue;
      actual.points[at] = {NumberAt(core, "overlap")};
      null.points[at] = {NumberAt(core, "overlap_null")};
    }
    series.insert(series.end(), {actual, null});
  }
  return Figure("The shared core", LineChart(series, {"common directions", "overlap"}),
                "The share of an average expert's subspace that so many common directions hold. "
                "Dashed lines are for shuffled routes.");
}

std::string RedundancyFigure(const Json& probes) {
  std::map<std::string, std::vector<double>> by_score;
  for (const Json& layer : ListAt(probes, "layers")) {
    const Json& correlations = Member(Member(layer, "redundancy"), "rank_correlation");
    for (const auto& entry : correlations.items())
      by_score[entry.key()].push_back(AsNumber(entry.value()));
  }
  Forest forest{"rank correlation with damage", 0, {{"", {Colour(0)}}}, {}};
  for (const auto& [score, layers] : by_score) {
    forest.rows.push_back({score, {{.value = Summarize(layers).mean, .seeds = layers}}});
  }
  return Figure("Does overlap predict redundancy?", ForestChart(forest),
                "At 1, a pruning score ranks a layer's experts just as the rise in loss from "
                "removing each does. Small dots are layers, and the large one is their mean.");
}

std::string RunGeometry(const RunRecord& run) {
  const Json& probes = run.probes;
  if (probes.is_null()) return "";
  const View view = ByLayer(probes);
  return Table("Probes", LayerTable(probes), ProbeScale(probes)) +
         Grid(Forests(view) + CoreFigure(probes) + RedundancyFigure(probes) +
              PositionFigures(PositionsByLayer(probes, "frozen_route", "gain"),
                              PositionsByLayer(probes, "naive", "contrast"), view.bars)) +
         Table("The factorial's entries", FactorialTable(probes),
               "p is for D, after Holm's correction over the entries. Novelty ranks the selected "
               "expert among all the others, with 0.5 for chance.") +
         Table(
             "Sensitivity", SensitivityTable(probes),
             "The mean over entries under other choices of gain and of control. A sign that holds "
             "in every row does not depend on those.") +
         Table("What could not be measured", UnmeasuredTable(probes),
               "These are left out above, not drawn as 0.");
}

// Plots the probes against the step, where they have run more than once.
std::string OverTime(const Overlay& overlay) {
  const auto figure = [&](const char* title, const std::string& pattern, const char* axis,
                          std::optional<double> reference, const char* note) {
    std::vector<Series> series = CurvesOf(overlay, pattern);
    for (Series& null : CurvesOf(overlay, pattern + "_null"))
      series.push_back({"", {null.pen.colour, true}, null.points});
    std::erase_if(series, [](const Series& one) { return one.points.size() < 2; });
    return Figure(title, LineChart(series, {"step", axis, Axes::Kind::kCurves, reference}), note);
  };
  return figure("ESSI during training", "probes/*/essi", "ESSI", {},
                "The mean over layers. Dashed lines are for shuffled routes, and bands the range "
                "over seeds.") +
         figure(
             "D during training", "probes/macro/factorial/d", "D", 0,
             "The mean over entries: above 0 for complementary routes, and below for overlapping "
             "ones.");
}

}  // namespace

std::string Geometry(const Records& records) {
  const std::string together = ForEachOverlay(records, [&](const Overlay& overlay) {
    if (records.HasOneRun()) return Grid(OverTime(overlay));
    return Grid(Forests(ByGroup(overlay)) +
                PositionFigures(PositionsByGroup(overlay, "frozen_route", "gain"),
                                PositionsByGroup(overlay, "naive", "contrast"),
                                " Layers are averaged, and bars are 95% intervals over seeds.") +
                OverTime(overlay));
  });
  const std::string each = ForEachGroup(records, RunGeometry);
  if (records.HasOneRun()) return each + together;
  NamedProbes models;
  for (const RunGroup& group : records.groups) {
    if (group.runs.size() == 1 && !group.runs[0].probes.is_null())
      models.emplace_back(group.name, group.runs[0].probes);
  }
  if (models.size() < 2) return together + each;
  return Table("Overlap and coherence", OverlapCensus(models),
               "The shared core is measured at half and at four times the rank p of a subspace.") +
         Table("The interaction, and what later experts gain", InteractionCensus(models),
               "Estimates are means over layers and positions. Counts are of those that pass "
               "Holm's test at 5%.") +
         together + each;
}

}  // namespace starmoe::report
