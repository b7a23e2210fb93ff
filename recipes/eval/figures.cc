#include "recipes/eval/figures.h"

#include <cmath>
#include <numeric>
#include <utility>

namespace starmoe {

Figure MeanOf(std::string name, std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {std::move(name), mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : NAN};
}

Figure PerplexityOf(const Figure& loss) {
  return {"perplexity", std::exp(loss.value), std::exp(loss.value) * loss.standard_error};
}

}  // namespace starmoe
