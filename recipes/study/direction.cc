#include "recipes/study/direction.h"

#include <fnmatch.h>

#include <algorithm>
#include <initializer_list>

namespace starmoe {
namespace {

bool IsAnyOf(const std::string& metric, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, metric.c_str(), 0) == 0; });
}

}  // namespace

std::optional<Better> DirectionOf(const std::string& metric) {
  if (IsAnyOf(metric, {"*loss", "*perplexity", "*bits_per_byte", "*mce", "router/*/dead_experts",
                       "router/*/dropped_pairs", "router/*/unrouted_share", "router/*/energy_cv",
                       "router/*/max_overload", "busiest_expert/*"})) {
    return Better::kLower;
  }
  if (IsAnyOf(metric,
              {"valid_score", "*acc", "*acc_norm", "valid_f1", "valid_matthews", "valid_pearson",
               "valid_spearman", "zero_shot/mean", "imagenet_c*/*/*", "tokens_per_second",
               "router/*/load_entropy", "router/*/captured_variance", "specialization/*"})) {
    return Better::kHigher;
  }
  return std::nullopt;
}

bool IsPerToken(const std::string& metric) {
  return IsAnyOf(metric, {"loss", "valid_loss", "probes/*damage", "probes/*leader_excess",
                          "probes/*/frozen_route/*"});
}

}  // namespace starmoe
