#include "recipes/report/census_tables.h"

#include <fmt/format.h>

namespace starmoe::report {
namespace {

std::string ThreePlaces(double value) {
  return std::isnan(value) ? "" : fmt::format("{:.3f}", value);
}

// Counts a list's entries, over all layers, whose estimate has this sign and passes Holm's test.
std::string SignificantCells(const Json& probes, const char* list, const std::string& name,
                             double sign) {
  int64_t measured = 0, significant = 0;
  for (const Json& layer : ListAt(probes, "layers")) {
    for (const Json& entry : ListAt(layer, list)) {
      measured += std::isnan(NumberAt(entry, name)) ? 0 : 1;
      significant +=
          sign * NumberAt(entry, name) > 0 && NumberAt(entry, name + "_p_holm") < 0.05 ? 1 : 0;
    }
  }
  return measured > 0 ? fmt::format("{} of {}", significant, measured) : "";
}

}  // namespace

TextTable OverlapCensus(const NamedProbes& models) {
  TextTable rows = {{"model", "layer", "experts", "k", "ESSI", "its null", "core at p/2",
                     "core at 4p", "coherence"}};
  for (const auto& [name, probes] : models) {
    const double rank = NumberAt(probes, "basis_rank");
    for (const Json& layer : ListAt(probes, "layers")) {
      const auto core = [&](double directions) {
        for (const Json& entry : ListAt(layer, "shared_core")) {
          if (NumberAt(entry, "directions") == directions)
            return ThreePlaces(NumberAt(entry, "overlap"));
        }
        return std::string();
      };
      rows.push_back({name, TextAt(layer, "layer"), TextAt(layer, "experts"),
                      TextAt(layer, "top_k"), ThreePlaces(NumberAt(layer, "essi")),
                      ThreePlaces(NumberAt(layer, "essi_null")), core(std::floor(rank / 2)),
                      core(4 * rank), ThreePlaces(NumberAt(layer, "coherence"))});
    }
  }
  return rows;
}

TextTable InteractionCensus(const NamedProbes& models) {
  TextTable rows = {{"model", "A actual [95%]", "T s [95%]", "T r [95%]", "D [95%]", "D below 0",
                     "naive below 0", "gain above 0"}};
  for (const auto& [name, probes] : models) {
    std::vector<std::string>& row = rows.emplace_back(1, name);
    for (const char* term : {"a_actual", "t_s", "t_r", "d"}) {
      const Estimate estimate = EstimateAt(Member(Member(probes, "macro"), "factorial"), term);
      row.push_back(WithInterval(estimate.value, estimate.low, estimate.high));
    }
    row.insert(row.end(), {SignificantCells(probes, "factorial", "d", -1),
                           SignificantCells(probes, "naive", "contrast", -1),
                           SignificantCells(probes, "frozen_route", "gain", 1)});
  }
  return rows;
}

}  // namespace starmoe::report
