#pragma once

#include <string>

#include "recipes/study/comparison.h"

namespace starmoe {

std::string AsMarkdown(const Comparison& comparison);
std::string AsJson(const Comparison& comparison);
std::string AsCsv(const Comparison& comparison);  // It has a row for each cell.

}  // namespace starmoe
