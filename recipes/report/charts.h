#pragma once

// Each chart is an SVG, or nothing if it has no value to show. A NaN is left out.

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
  std::vector<double> seeds = {};  // Each seed's value is shown as a small dot.
};

struct Series {
  std::string name;  // A series with no name is left out of the legend.
  Pen pen;
  std::map<double, Estimate> points;
};

struct Axes {
  enum class Kind {
    kCurves,     // Lines with bands.
    kFalling,    // Curves whose first steps may leave the top, so that the rest can be seen.
    kPositions,  // Points at whole numbers, side by side, with whiskers.
  };

  std::string x, y;
  Kind kind = Kind::kCurves;
  std::optional<double> reference = {};  // A value to mark with a line.
  std::vector<std::string> names = {};   // If there are any, they label the positions from 0 on.
};

std::string LineChart(std::vector<Series> series, const Axes& axes);

struct Forest {
  struct Row {
    std::string label;
    std::vector<Estimate> estimates;  // A row has an estimate for each of the kinds.
  };

  std::string axis;
  double reference;
  std::vector<std::pair<std::string, Pen>> kinds;
  std::vector<Row> rows;
};

std::string ForestChart(const Forest& forest);

// Each expert's share of the load, by layer and step.
using Loads = std::map<int64_t, std::map<int64_t, std::vector<double>>>;

std::string LoadChart(const Loads& loads);

}  // namespace starmoe::report
