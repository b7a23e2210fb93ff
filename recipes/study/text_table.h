#pragma once

#include <string>
#include <vector>

namespace starmoe {

using TextTable = std::vector<std::vector<std::string>>;  // The first row is the header.

std::string Markdown(TextTable rows);

// Over seeds, of which those that are NaN are left out and counted.
std::string MeanAndSpread(const std::vector<double>& values);

// Signed. Either part is left out if it is NaN.
std::string WithInterval(double value, double low, double high);

}  // namespace starmoe
