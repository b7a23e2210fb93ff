#include <fmt/format.h>

#include <algorithm>

#include "recipes/report/html.h"
#include "recipes/report/sections.h"

namespace starmoe::report {
namespace {

using Kind = Axes::Kind;

std::string BandNote(const Overlay& overlay) {
  for (const RunGroup* group : overlay) {
    if (group->runs.size() > 1) return " A line is the mean over seeds, and its band their range.";
  }
  return "";
}

// Each group's validation loss less the first's, paired by seed to remove most of the spread.
std::vector<Series> LessTheFirst(const Overlay& overlay) {
  if (overlay.size() < 2) return {};
  std::vector<Series> series;
  for (const RunGroup* group : overlay) {
    RunGroup differences;
    for (const RunRecord& run : group->runs) {
      for (const RunRecord& base : overlay[0]->runs) {
        if (run.Setting("seed") != base.Setting("seed") || !run.curves.contains("valid_loss") ||
            !base.curves.contains("valid_loss"))
          continue;
        auto& curve = differences.runs.emplace_back().curves["difference"];
        for (const auto& [step, loss] : run.curves.at("valid_loss")) {
          if (base.curves.at("valid_loss").contains(step))
            curve[step] = loss - base.curves.at("valid_loss").at(step);
        }
      }
    }
    series.push_back({group->name, {Colour(series.size())}, differences.Curve("difference")});
  }
  const auto has_points = [](const Series& one) { return one.points.size() > 1; };
  return std::ranges::count_if(series, has_points) > 1 ? series : std::vector<Series>();
}

std::string LossFigures(const Overlay& overlay) {
  const std::string bands = BandNote(overlay);
  return Grid(
      Figure("Training loss",
             LineChart(CurvesOf(overlay, "loss"), {"step", "loss", Kind::kFalling}),
             "The loss of each logged batch, without auxiliary terms. The first steps may lie "
             "above the frame." +
                 bands) +
      Figure("Validation loss",
             LineChart(CurvesOf(overlay, "valid_loss"), {"step", "loss", Kind::kFalling}),
             "The loss on held-out data; lower is better." + bands) +
      Figure(
          "Validation loss less that of " + overlay[0]->name,
          LineChart(LessTheFirst(overlay), {"step", "difference", Kind::kCurves, 0}),
          "Each difference is between runs of the same seed. Below 0 is better than the baseline." +
              bands) +
      Figure("Validation score", LineChart(CurvesOf(overlay, "valid_score"), {"step", "score"}),
             "The task's own figure on held-out data; higher is better." + bands));
}

std::string BitsPerByteFigure(const Overlay& overlay) {
  return Grid(
      Figure("Validation bits per byte",
             LineChart(CurvesOf(overlay, "valid_bits_per_byte"),
                       {"step", "bits per byte", Kind::kFalling}),
             "Lower is better. Unlike a loss per token, it does not depend on how text is cut." +
                 BandNote(overlay)));
}

// A series for each layer of a lone group, and otherwise for each group.
std::vector<Series> RouterCurves(const Overlay& overlay, const std::string& name) {
  const Loads& layers = overlay[0]->runs[0].loads;
  if (overlay.size() > 1 || layers.size() > kColours) return CurvesOf(overlay, "router/*/" + name);
  std::vector<Series> series;
  for (const auto& [layer, history] : layers) {
    series.push_back({fmt::format("layer {}", layer),
                      {Colour(series.size())},
                      overlay[0]->Curve(fmt::format("router/{}/{}", layer, name))});
  }
  return series;
}

std::string RouterFigures(const Overlay& overlay) {
  const bool by_layer = overlay.size() == 1 && overlay[0]->runs[0].loads.size() <= kColours;
  const std::string how = (by_layer ? "" : " Layers are averaged.") + BandNote(overlay);
  const auto figure = [&](const char* title, const char* name, const char* axis, const char* note,
                          std::optional<double> reference) {
    return Figure(title,
                  LineChart(RouterCurves(overlay, name), {"step", axis, Kind::kCurves, reference}),
                  note + how);
  };
  return figure("Evenness of the load", "load_entropy", "entropy over ln E",
                "1 is an even load, and 0 means that one expert has every token.", 1) +
         figure("Share of the mean in the router's input", "input_mean_share",
                "share of the squared length",
                "Near 1, one vector that all tokens share swamps what tells them apart.", {}) +
         figure("Churn", "churn", "share of routes",
                "The routes of fixed tokens that have changed since the last measurement.", {}) +
         figure("σ(α), the linear gate's share", "gate_share", "mean σ(α)",
                "STAR scores by its linear gate at 1, and by its learned subspace at 0.", 0.5) +
         figure("Captured variance", "captured_variance", "share of the most possible",
                "How much of the router's input STAR's basis holds. Exact PCA would give 1.", 1);
}

std::string LoadFigure(const RunRecord& run, const std::string& title) {
  return Figure(title, LoadChart(run.loads),
                "Each stripe is one expert over time. Red is busier than an even share, blue is "
                "idler, and the darkest blue includes dead experts.");
}

}  // namespace

std::string Training(const Records& records) {
  return ForEachOverlay(records, records.MixesTokenizers() ? BitsPerByteFigure : LossFigures);
}

std::string Routers(const Records& records) {
  return ForEachOverlay(records, [](const Overlay& overlay) {
    std::string shown = RouterFigures(overlay), folded;
    for (size_t maps = 0; const RunGroup* group : overlay) {
      const RunRecord& run = group->runs[0];
      if (run.loads.empty()) continue;
      (maps++ == 0 || overlay.size() <= 4 ? shown : folded) +=
          LoadFigure(run, "Expert load" + (overlay.size() > 1 ? ": " + group->name : "") +
                              (group->runs.size() > 1 ? ", seed " + run.Setting("seed") : ""));
    }
    return Grid(shown) + Folded("The others' expert load", Grid(folded));
  });
}

}  // namespace starmoe::report
