#include "routing/geometry/controls.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace starmoe::geometry {
namespace {

constexpr size_t kCandidates = 5;
constexpr uint64_t kAttempts = 64;

bool Has(std::span<const int32_t> experts, int32_t expert) {
  return std::ranges::find(experts, expert) != experts.end();
}

}  // namespace

Controls::Controls(Experts eligible, const std::vector<double>& load, const Random& random)
    : eligible_(std::move(eligible)), nearest_(load.size()), random_(random) {
  for (const int32_t e : eligible_) {
    nearest_[e] = eligible_;
    std::ranges::stable_sort(nearest_[e], {}, [&](int32_t other) {
      return std::abs(std::log(load[other]) - std::log(load[e]));
    });
  }
}

bool Controls::AreEligible(std::span<const int32_t> experts) const {
  return std::ranges::all_of(experts, [&](int32_t e) { return !nearest_[e].empty(); });
}

std::optional<Experts> Controls::Draw(std::span<const int32_t> replaced,
                                      std::span<const int32_t> avoided,
                                      std::span<const int32_t> reserved, uint64_t draw) const {
  const auto left_by = [&](std::span<const int32_t> excluded) {
    return std::ranges::count_if(eligible_, [&](int32_t e) { return !Has(excluded, e); });
  };
  const bool is_strict = left_by(avoided) >= std::ssize(replaced);
  if (!is_strict && left_by(reserved) <= std::ssize(replaced)) return std::nullopt;
  const std::span<const int32_t> excluded = is_strict ? avoided : reserved;

  for (uint64_t attempt = 0; attempt < kAttempts; ++attempt) {
    Experts drawn;
    for (const int32_t expert : replaced) {
      Experts candidates;
      for (const int32_t e : nearest_[expert]) {
        if (!Has(excluded, e) && !Has(drawn, e)) candidates.push_back(e);
        if (candidates.size() == kCandidates) break;
      }
      const uint64_t bits = random_.Bits((draw * kAttempts + attempt) << 16 | drawn.size());
      drawn.push_back(candidates[bits % candidates.size()]);
    }
    if (!std::ranges::is_permutation(drawn, replaced)) return drawn;
  }
  return std::nullopt;
}

}  // namespace starmoe::geometry
