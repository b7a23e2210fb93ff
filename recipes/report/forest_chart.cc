#include <algorithm>

#include "recipes/report/charts.h"

namespace starmoe::report {
namespace {

void DrawEstimate(const Estimate& estimate, const Pen& pen, const Scale& x, double y,
                  Canvas& canvas) {
  if (!std::isfinite(estimate.value)) return;
  for (const double seed : estimate.seeds) {
    if (std::isfinite(seed)) canvas.Dot({x(seed), y}, {pen.colour}, 1.6, 0.4);
  }
  if (!std::isnan(estimate.low))
    canvas.Line({x(estimate.low), y}, {x(estimate.high), y}, {pen.colour}, 1.6);
  canvas.Dot({x(estimate.value), y}, pen, 3);
}

}  // namespace

std::string ForestChart(const Forest& forest) {
  constexpr double kRight = Canvas::kWidth - 16, kSpacing = 7;
  std::vector<Forest::Row> rows = forest.rows;
  std::erase_if(rows, [](const Forest::Row& row) {
    return std::ranges::none_of(row.estimates,
                                [](const Estimate& e) { return std::isfinite(e.value); });
  });
  if (rows.empty()) return "";
  double left = 0;
  std::vector<double> values = {forest.reference};
  for (const auto& [label, estimates] : rows) {
    left = std::max(left, Canvas::WidthOf(label) + 10);
    for (const Estimate& e : estimates) {
      values.insert(values.end(), {e.value, e.low, e.high});
      values.insert(values.end(), e.seeds.begin(), e.seeds.end());
    }
  }
  Canvas canvas;
  const auto kinds = static_cast<double>(forest.kinds.size());
  const double row_height = 17 + kSpacing * kinds, top = canvas.Legend(forest.kinds) + 4;
  const double bottom = top + row_height * static_cast<double>(rows.size());
  const Scale x(values, 0.06, left, kRight);
  for (size_t i = 0; i < rows.size(); i += 2) {
    const double y = top + row_height * (static_cast<double>(i) + 0.5);
    canvas.Line({0, y}, {kRight, y}, {"#f4f6f8"}, row_height);
  }
  const std::vector<Scale::Tick> ticks = x.Ticks();
  for (double free_from = 0; const auto& [value, label] : ticks) {
    canvas.Line({x(value), top}, {x(value), bottom}, {Canvas::kRule});
    const double half = Canvas::WidthOf(label) / 2;
    if (x(value) - half < free_from || x(value) + half > Canvas::kWidth) continue;
    canvas.Text({x(value), bottom + 11}, label, Canvas::Align::kMiddle);
    free_from = x(value) + half + 2;
  }
  canvas.Line({x(forest.reference), top}, {x(forest.reference), bottom}, {Canvas::kMuted, true});
  const double middle =
      std::min((left + kRight) / 2, Canvas::kWidth - Canvas::WidthOf(forest.axis) / 2);
  canvas.Text({middle, bottom + 28}, forest.axis, Canvas::Align::kMiddle, Canvas::kInk);
  for (double y = top + row_height / 2; const auto& [label, estimates] : rows) {
    canvas.Text({4, y}, label, Canvas::Align::kStart, Canvas::kInk);
    for (size_t k = 0; k < estimates.size(); ++k) {
      const double shift = kSpacing * (static_cast<double>(k) - (kinds - 1) / 2);
      DrawEstimate(estimates[k], forest.kinds[k].second, x, y + shift, canvas);
    }
    y += row_height;
  }
  return canvas.Finish(bottom + 38);
}

}  // namespace starmoe::report
