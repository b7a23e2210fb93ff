#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "routing/geometry/findings.h"

namespace starmoe::geometry {

inline constexpr int64_t kLeastTokens = 16;  // The fewest that an entry is estimated from.

// One of the numbers that a probe estimates.
struct Statistic {
  const char* name;
  std::optional<double> no_effect = 0;
};

// Why a token says nothing about an entry.
enum class Skip { kUnrouted, kIneligible, kNoRival, kNoControl, kSaturated, kOutsideCaliper };

// What tokens add to the statistics of one entry, and what became of those that add nothing.
class Readings {
 public:
  explicit Readings(std::vector<Statistic> statistics)
      : statistics_(std::move(statistics)), tallies_(statistics_.size()) {}

  // Adds a value for each statistic. `source` is an index among the measured sources.
  void Add(int64_t source, const std::vector<double>& values, double weight = 1);
  void Add(Skip reason) { ++skipped_[reason]; }

  // Sets the estimates or why there are none, and PREFIXtokens, PREFIXcoverage and PREFIXskipped.
  void Report(const Entry& entry, Findings& findings, const std::string& prefix = "") const;

 private:
  std::string WhyUnmeasured() const;  // Empty if the entry can be measured.

  std::vector<Statistic> statistics_;
  std::vector<Tally> tallies_;
  int64_t tokens_ = 0;
  std::map<Skip, int64_t> skipped_;
};

}  // namespace starmoe::geometry
