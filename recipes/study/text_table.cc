#include "recipes/study/text_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "routing/geometry/statistics.h"

namespace starmoe {

std::string MeanAndSpread(const std::vector<double>& values) {
  const Summary summary = Summarize(values);
  if (summary.count == 0) return "";
  const auto show = [tiny = summary.mean != 0 && std::abs(summary.mean) < 1e-3](double value) {
    return tiny ? fmt::format("{:.1e}", value) : fmt::format("{:.4f}", value);
  };
  return show(summary.mean) + (summary.count > 1 ? " ± " + show(summary.deviation) : "") +
         (summary.count < std::ssize(values)
              ? fmt::format(" ({} of {})", summary.count, values.size())
              : "");
}

std::string Markdown(TextTable rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
  }
  std::vector<std::string> rule(widths.size());
  std::ranges::transform(widths, rule.begin(),
                         [](size_t width) { return std::string(width, '-'); });
  rows.insert(rows.begin() + 1, rule);
  std::string table;
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) table += fmt::format("| {:{}} ", row[c], widths[c]);
    table += "|\n";
  }
  return table;
}

std::string WithInterval(double value, double low, double high) {
  if (std::isnan(value)) return "";
  return fmt::format("{:+.4f}", value) +
         (std::isnan(low) ? "" : fmt::format(" [{:+.4f}, {:+.4f}]", low, high));
}

std::string AsPValue(double p) {
  if (std::isnan(p)) return "";
  return p < 0.001 ? "< 0.001" : fmt::format("{:.3f}", p);
}

std::string Resolution(double detectable_effect, double noise_floor) {
  std::string text =
      std::isnan(detectable_effect)
          ? "The smallest detectable effect is unknown, since that takes two arms with two seeds."
          : fmt::format(
                "The smallest detectable effect is {:.2g}, with a power of 80% at a corrected 5%.",
                detectable_effect);
  if (std::isnan(noise_floor)) return text;
  return text + fmt::format(" The noise floor is {:.2g}: the deviation of one run among its twins.",
                            noise_floor);
}

}  // namespace starmoe
