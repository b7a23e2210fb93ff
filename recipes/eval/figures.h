#pragma once

#include <span>
#include <string>

namespace starmoe {

// One metric of an evaluation.
struct Figure {
  std::string name;
  double value;
  double standard_error;  // NaN for a single example.
};

Figure MeanOf(std::string name, std::span<const double> values);

// exp(loss), with the standard error to first order.
Figure PerplexityOf(const Figure& loss);

}  // namespace starmoe
