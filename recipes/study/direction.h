#pragma once

#include <optional>
#include <string>

namespace starmoe {

enum class Better { kLower, kHigher };

// Which way a metric improves. Nothing for one that only describes a run, or that a user's callback
// has invented. The name may have wildcards, as in router/*/load_entropy.
std::optional<Better> DirectionOf(const std::string& metric);

// Whether a metric's unit is the token, so that it cannot compare models with unlike tokenizers.
bool IsPerToken(const std::string& metric);

}  // namespace starmoe
