#include "routing/geometry/readings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace starmoe::geometry {
namespace {

struct Reason {
  const char* key;
  const char* text;
};

constexpr std::array<Reason, 6> kReasons = {{
    {"unrouted", "they visit no expert, or their input is zero"},
    {"ineligible",
     "they visit an expert with too few tokens to fit; raise tokens, or lower basis_rank"},
    {"no_rival", "no eligible expert is outside their route"},
    {"no_control", "too few eligible experts are left to draw a control from"},
    {"saturated", "the span is saturated, leaving nothing of them; lower basis_rank"},
    {"outside_caliper", "no control's residual is within 5% of theirs"},
}};

}  // namespace

void Readings::Add(int64_t source, const std::vector<double>& values, double weight) {
  for (size_t i = 0; i < tallies_.size(); ++i) tallies_[i].Add(source, values[i], weight);
  ++tokens_;
}

std::string Readings::WhyUnmeasured() const {
  const auto commonest =
      std::ranges::max_element(skipped_, {}, &decltype(skipped_)::value_type::second);
  const auto saturated = skipped_.find(Skip::kSaturated);
  // What saturation spares is no fair sample of the tokens.
  const bool mostly_saturated = saturated != skipped_.end() && saturated->second > tokens_;
  if (tokens_ >= kLeastTokens && !mostly_saturated) return "";
  if (commonest == skipped_.end()) {
    return fmt::format(
        "too few tokens: {}, of the {} it needs; give more data, or raise tokens or "
        "measured_tokens",
        tokens_, kLeastTokens);
  }
  const auto& [reason, count] = *(mostly_saturated ? saturated : commonest);
  return fmt::format("{} tokens are left, and {} were skipped as {}", tokens_, count,
                     kReasons[static_cast<size_t>(reason)].text);
}

void Readings::Report(const Entry& entry, Findings& findings, const std::string& prefix) const {
  const std::string why = WhyUnmeasured();
  for (size_t i = 0; i < statistics_.size(); ++i) {
    const auto& [name, no_effect] = statistics_[i];
    why.empty() ? findings.Estimate(entry, name, tallies_[i], no_effect)
                : findings.Unmeasured(entry, name, why);
  }
  Json& object = findings.At(entry);
  int64_t all = tokens_;
  for (const auto& [reason, count] : skipped_) {
    object[prefix + "skipped"][kReasons[static_cast<size_t>(reason)].key] = count;
    all += count;
  }
  object[prefix + "tokens"] = tokens_;
  if (all > 0)
    object[prefix + "coverage"] = static_cast<double>(tokens_) / static_cast<double>(all);
}

}  // namespace starmoe::geometry
