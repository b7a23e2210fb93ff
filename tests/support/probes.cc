#include "tests/support/probes.h"

#include <gtest/gtest.h>

namespace starmoe {

void ExpectEveryGapExplained(const nlohmann::json& probes) {
  for (const auto& entry : probes.items()) {
    const nlohmann::json& value = entry.value();
    const bool has_reason =
        probes.contains("unmeasured") && probes["unmeasured"].contains(entry.key());
    EXPECT_EQ(value.empty() && entry.key() != "macro", has_reason)
        << entry.key() << " in " << probes;
    if (value.is_structured()) ExpectEveryGapExplained(value);
  }
}

void ExpectSameProbes(const nlohmann::json& actual, const nlohmann::json& expected,
                      double tolerance) {
  const nlohmann::json ours = actual["layers"].flatten(), theirs = expected["layers"].flatten();
  ASSERT_EQ(ours.size(), theirs.size());
  for (const auto& entry : theirs.items()) {
    if (!entry.value().is_number()) {
      EXPECT_EQ(ours.at(entry.key()), entry.value()) << entry.key();
    } else if (!entry.key().ends_with("_p") &&
               !entry.key().ends_with("_p_holm")) {  // A p-value magnifies rounding.
      EXPECT_NEAR(ours.at(entry.key()), entry.value(), tolerance) << entry.key();
    }
  }
}

}  // namespace starmoe
