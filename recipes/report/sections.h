#pragma once

// Each of these gives the HTML of one section, or nothing if the records have nothing for it.

#include <functional>
#include <string>
#include <vector>

#include "recipes/report/records.h"

namespace starmoe::report {

std::string Overview(const Records& records);
std::string Comparisons(const Records& records);
std::string Scores(const Records& records);
std::string Training(const Records& records);
std::string Routers(const Records& records);
std::string Geometry(const Records& records);
std::string Recipes(const Records& records);

// Groups that are drawn in the same figures. A group's index decides its colour.
using Overlay = std::vector<const RunGroup*>;

// Draws all groups at once if there are colours enough, and otherwise a few at a time, folded, with
// each study's arms beside their baseline.
std::string ForEachOverlay(const Records& records,
                           const std::function<std::string(const Overlay&)>& draw);

// Returns a series for each group: the mean of the metrics that match the pattern.
std::vector<Series> CurvesOf(const Overlay& overlay, const std::string& pattern);

// Draws each group's first run, folded unless it is the only run.
std::string ForEachGroup(const Records& records,
                         const std::function<std::string(const RunRecord&)>& draw);

}  // namespace starmoe::report
