#pragma once

// Each gives an SVG, or nothing if it has no value to show. A NaN is left out.

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recipes/report/canvas.h"

namespace starmoe::report {

struct Estimate {
  double value = NAN;
  double low = NAN, high = NAN;
  std::vector<double> seeds = {};  // Shown as small dots.
};

struct Series {
  std::string name;  // Empty to leave it out of the legend.
  Pen pen;
  std::map<double, Estimate> points;
};

struct Axes {
  enum class Kind {
    kCurves,     // With bands.
    kFalling,    // The same, but the first steps may leave the top, so that the rest can be seen.
    kPositions,  // At whole numbers, side by side, with whiskers.
  };

  std::string x, y;
  Kind kind = Kind::kCurves;
  std::optional<double> reference = {};  // Gets a line.
};

std::string LineChart(std::vector<Series> series, const Axes& axes);

struct Forest {
  struct Row {
    std::string label;
    std::vector<Estimate> estimates;  // For each of the kinds.
  };

  std::string axis;
  double reference;
  std::vector<std::pair<std::string, Pen>> kinds;
  std::vector<Row> rows;
};

std::string ForestChart(const Forest& forest);

// By layer and step, each expert's share.
using Loads = std::map<int64_t, std::map<int64_t, std::vector<double>>>;

std::string LoadChart(const Loads& loads);

}  // namespace starmoe::report
