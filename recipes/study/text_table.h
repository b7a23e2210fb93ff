#pragma once

#include <string>
#include <vector>

namespace starmoe {

using TextTable = std::vector<std::vector<std::string>>;  // The first row is the header.

std::string Markdown(TextTable rows);

// Formats the mean and deviation over seeds. Seeds that are NaN are left out and counted.
std::string MeanAndSpread(const std::vector<double>& values);

// Formats a signed value and its interval. Either part is left out if it is NaN.
std::string WithInterval(double value, double low, double high);

std::string AsPValue(double p);  // Empty if it is NaN.

// Says in sentences what a study could have detected. Either figure may be NaN.
std::string Resolution(double detectable_effect, double noise_floor);

}  // namespace starmoe
