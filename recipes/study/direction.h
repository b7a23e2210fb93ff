#pragma once

#include <optional>
#include <string>

namespace starmoe {

enum class Better { kLower, kHigher };

// Returns which way a metric improves, or nothing if it only describes a run or comes from a user's
// callback. The name may have wildcards, as in router/*/load_entropy.
std::optional<Better> DirectionOf(const std::string& metric);

// Whether a metric's unit is the token, so that it cannot compare models with unlike tokenizers.
bool IsPerToken(const std::string& metric);

}  // namespace starmoe
