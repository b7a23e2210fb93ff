#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "recipes/report/charts.h"

namespace starmoe::report {
namespace {

using Align = Canvas::Align;
using History = std::map<int64_t, std::vector<double>>;

constexpr double kBandLeft = 56, kBandRight = Canvas::kWidth - 20;

// The shades run from an eighth of the even share to eight times it, by factors of the root of 2.
constexpr std::array kShades = {"#1b4f8f", "#2f6db0", "#4f8fc6", "#7cb0d8", "#abcde6",
                                "#d6e6f1", "#f3f3f1", "#fbe0cc", "#f7bd98", "#ee9466",
                                "#dc6540", "#bd3a27", "#8f1717"};

size_t ShadeOf(double share, size_t experts) {
  const double doublings = std::log2(std::max(1e-9, share * static_cast<double>(experts)));
  return std::lround(2 * (std::clamp(doublings, -3.0, 3.0) + 3));
}

struct Column {
  int64_t last_step;
  std::vector<double> shares;
};

std::vector<Column> Columns(const History& history) {
  constexpr size_t kMostColumns = 60;
  const size_t each = (history.size() + kMostColumns - 1) / kMostColumns;
  std::vector<Column> columns;
  for (size_t i = 0; const auto& [step, shares] : history) {
    const size_t place = i++ % each;
    if (place == 0) columns.emplace_back();
    auto& [last_step, mean] = columns.back();
    last_step = step;
    mean.resize(history.begin()->second.size());
    for (size_t e = 0; e < std::min(mean.size(), shares.size()); ++e) {
      mean[e] += (shares[e] - mean[e]) / static_cast<double>(place + 1);
    }
  }
  return columns;
}

// Draws a path for each shade, merging an expert's adjacent columns of the same shade.
void DrawLayer(const History& history, const Scale& x, double top, double height, Canvas& canvas) {
  const std::vector<Column> columns = Columns(history);
  const size_t experts = columns[0].shares.size();
  std::array<std::string, kShades.size()> paths;
  for (size_t e = 0; e < experts; ++e) {
    int64_t from = std::lround(x(0));
    for (size_t c = 0; c < columns.size(); ++c) {
      const size_t shade = ShadeOf(columns[c].shares[e], experts);
      if (c + 1 < columns.size() && ShadeOf(columns[c + 1].shares[e], experts) == shade) continue;
      const int64_t to = std::lround(x(static_cast<double>(columns[c].last_step)));
      paths[shade] += fmt::format("M{0} {1}H{2}v1H{0}z", from, e, to);
      from = to;
    }
  }
  canvas.Add(fmt::format(
      "<g transform=\"translate(0 {:.1f}) scale(1 {:.4f})\" shape-rendering=\"crispEdges\">", top,
      height / static_cast<double>(experts)));
  for (size_t shade = 0; shade < paths.size(); ++shade) {
    if (!paths[shade].empty())
      canvas.Add(fmt::format(R"(<path d="{}" fill="{}"/>)", paths[shade], kShades[shade]));
  }
  canvas.Add("</g>");
}

void DrawKey(Canvas& canvas) {
  constexpr double kEach = 16, kFirst = kBandRight - kEach * kShades.size();
  constexpr std::array kLabels = {"⅛", "¼", "½", "1", "2", "4", "8"};
  canvas.Text({kFirst - 8, 7}, "load over an even share", Align::kEnd, Canvas::kInk);
  for (size_t shade = 0; shade < kShades.size(); ++shade) {
    const double left = kFirst + kEach * static_cast<double>(shade);
    canvas.Line({left, 7}, {left + kEach, 7}, {kShades[shade]}, 10);
    if (shade % 2 == 0) canvas.Text({left + kEach / 2, 21}, kLabels[shade / 2], Align::kMiddle);
  }
}

}  // namespace

std::string LoadChart(const Loads& loads) {
  constexpr double kGap = 8;
  if (loads.empty()) return "";
  Canvas canvas;
  DrawKey(canvas);
  const History& first = loads.begin()->second;
  const Scale x(std::array{0.0, static_cast<double>(first.rbegin()->first)}, 0, kBandLeft,
                kBandRight);
  const double height =
      std::clamp(8 * static_cast<double>(first.begin()->second.size()), 40.0, 64.0);
  double top = 36;
  for (const auto& [layer, history] : loads) {
    canvas.Text({kBandLeft - 6, top + height / 2}, fmt::format("layer {}", layer), Align::kEnd,
                Canvas::kInk);
    DrawLayer(history, x, top, height, canvas);
    top += height + kGap;
  }
  for (const auto& [value, label] : x.Ticks(1))
    canvas.Text({x(value), top + 3}, label, Align::kMiddle);
  canvas.Text({(kBandLeft + kBandRight) / 2, top + 20}, "step", Align::kMiddle, Canvas::kInk);
  return canvas.Finish(top + 30);
}

}  // namespace starmoe::report
