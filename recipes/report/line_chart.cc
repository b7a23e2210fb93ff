#include <algorithm>

#include "recipes/report/charts.h"

namespace starmoe::report {
namespace {

using Align = Canvas::Align;
using Place = Canvas::Place;
using Points = std::map<double, Estimate>;

constexpr double kRight = Canvas::kWidth - 20, kPlotHeight = 220;

// Averages neighbouring points, so that a long run does not make a large page.
Points Thinned(const Points& points) {
  constexpr size_t kMostPoints = 250;
  const size_t each = (points.size() + kMostPoints - 1) / kMostPoints;
  if (each <= 1) return points;
  Points thinned;
  for (auto point = points.begin(); point != points.end();) {
    double x = 0, count = 0;
    Estimate sum{0, 0, 0};
    for (size_t i = 0; i < each && point != points.end(); ++i, ++point, ++count) {
      x += point->first;
      sum = {sum.value + point->second.value, sum.low + point->second.low,
             sum.high + point->second.high};
    }
    thinned[x / count] = {sum.value / count, sum.low / count, sum.high / count};
  }
  return thinned;
}

// The plot starts far enough right for the axis's title and its widest label.
double LeftEdge(const Scale& y) {
  constexpr double kLeast = 60, kTitleAndGap = 24;
  double left = kLeast;
  for (const auto& [value, label] : y.Ticks())
    left = std::max(left, kTitleAndGap + Canvas::WidthOf(label));
  return left;
}

void DrawAxes(const Scale& x, const Scale& y, const Axes& axes, double top, Canvas& canvas) {
  const double left = LeftEdge(y);
  const double bottom = top + kPlotHeight;
  for (const auto& [value, label] : y.Ticks()) {
    canvas.Line({left, y(value)}, {kRight, y(value)}, {Canvas::kRule});
    canvas.Text({left - 6, y(value)}, label, Align::kEnd);
  }
  canvas.Line({left, bottom}, {kRight, bottom}, {Canvas::kMuted});
  std::vector<Scale::Tick> named;
  named.reserve(axes.names.size());
  for (const std::string& name : axes.names)
    named.push_back({static_cast<double>(named.size()), name});
  for (const auto& [value, label] : named.empty() ? x.Ticks(1) : named) {
    canvas.Line({x(value), bottom}, {x(value), bottom + 4}, {Canvas::kMuted});
    canvas.Text({x(value), bottom + 13}, label, Align::kMiddle);
  }
  canvas.Text({(left + kRight) / 2, bottom + 30}, axes.x, Align::kMiddle, Canvas::kInk);
  canvas.UpwardText({8, top + kPlotHeight / 2}, axes.y);
  if (axes.reference)
    canvas.Line({left, y(*axes.reference)}, {kRight, y(*axes.reference)}, {Canvas::kMuted, true});
}

void DrawCurve(const Series& series, const Scale& x, const Scale& y, Canvas& canvas) {
  constexpr size_t kFewPoints = 12;
  std::vector<Place> line, upper, lower;
  for (const auto& [at, estimate] : series.points) {
    if (line.empty() && estimate.value > y.high()) continue;
    line.push_back({x(at), y(estimate.value)});
    if (!(estimate.high > estimate.low)) continue;
    upper.push_back({x(at), y(estimate.high)});
    lower.push_back({x(at), y(estimate.low)});
  }
  upper.insert(upper.end(), lower.rbegin(), lower.rend());
  if (!upper.empty()) canvas.Band(upper, series.pen.colour);
  canvas.Line(line, series.pen, 1.5);
  if (line.size() > kFewPoints) return;
  for (const Place& place : line) canvas.Dot(place, series.pen, 2.2);
}

void DrawPositions(const Series& series, double shift, const Scale& x, const Scale& y,
                   Canvas& canvas) {
  std::vector<Place> line;
  for (const auto& [at, estimate] : series.points) {
    const Place& place = line.emplace_back(Place{x(at + shift), y(estimate.value)});
    if (!std::isnan(estimate.low))
      canvas.Line({place.x, y(estimate.low)}, {place.x, y(estimate.high)}, series.pen, 1.6);
  }
  canvas.Line(line, series.pen, 0.8);
  for (const Place& place : line) canvas.Dot(place, series.pen, 2.8);
}

}  // namespace

std::string LineChart(std::vector<Series> series, const Axes& axes) {
  for (Series& one : series) {
    std::erase_if(one.points, [](const auto& point) { return !std::isfinite(point.second.value); });
    one.points = Thinned(one.points);
  }
  std::erase_if(series, [](const Series& one) { return one.points.empty(); });
  if (series.empty()) return "";

  const bool by_position = axes.kind == Axes::Kind::kPositions;
  std::vector<double> xs, ys = {axes.reference.value_or(NAN)};
  std::vector<std::pair<std::string, Pen>> legend;
  for (const auto& [name, pen, points] : series) {
    if (!name.empty()) legend.emplace_back(name, pen);
    const size_t hidden = axes.kind == Axes::Kind::kFalling ? points.size() / 16 : 0;
    for (size_t i = 0; const auto& [at, estimate] : points) {
      xs.insert(xs.end(), {by_position ? at - 0.5 : 0, by_position ? at + 0.5 : at});
      if (i++ >= hidden) ys.insert(ys.end(), {estimate.value, estimate.low, estimate.high});
    }
  }
  Canvas canvas;
  const double top = canvas.Legend(legend) + 8;
  const Scale y(ys, 0.05, top + kPlotHeight, top), x(xs, 0, LeftEdge(y), kRight);
  DrawAxes(x, y, axes, top, canvas);
  const auto count = static_cast<double>(series.size());
  for (double i = 0; const Series& one : series) {
    const double shift = (i++ - (count - 1) / 2) * 0.5 / count;
    by_position ? DrawPositions(one, shift, x, y, canvas) : DrawCurve(one, x, y, canvas);
  }
  return canvas.Finish(top + kPlotHeight + 40);
}

}  // namespace starmoe::report
