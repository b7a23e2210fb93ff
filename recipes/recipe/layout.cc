#include "recipes/recipe/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "engine/base/error.h"
#include "engine/comm/launch.h"
#include "recipes/recipe/recipe.h"

namespace starmoe {
namespace {

// Lists the numbers up to `most` that pass, as in "1, 2, 4".
std::string Listed(int64_t most, const std::function<bool(int64_t)>& passes) {
  constexpr size_t kMostListed = 24;
  std::vector<std::string> numbers;
  for (int64_t n = 1; n <= most && numbers.size() <= kMostListed; ++n) {
    if (passes(n)) numbers.push_back(numbers.size() < kMostListed ? std::to_string(n) : "...");
  }
  return numbers.empty() ? "none" : fmt::format("{}", fmt::join(numbers, ", "));
}

}  // namespace

void ParallelConfig::Describe(Fields& f) {
  f.Add("expert_ranks", expert_ranks, "Ranks that share one set of experts.")
      .Between(1, kMostRanks);
  f.Add("timeout_seconds", timeout_seconds, "How long ranks wait for one that is absent or stuck.")
      .Between(1, 1e6);
}

Mesh LayOut(Recipe& recipe, int64_t ranks, int64_t rank) {
  const int64_t batch = recipe.train.batch_size, micro_batch = recipe.train.micro_batch_size;
  const int64_t experts = recipe.model.moe.CommonDivisor(),
                expert_ranks = recipe.parallel.expert_ranks;
  const auto divides_batch = [&](int64_t n) {
    return batch % n == 0 && (batch / n <= micro_batch || batch / n % micro_batch == 0);
  };
  const auto ranks_that_would = [&] {
    return Listed(std::min(batch, kMostRanks),
                  [&](int64_t n) { return n % expert_ranks == 0 && divides_batch(n); });
  };
  const auto expert_ranks_that_would = [&] {
    return Listed(ranks, [&](int64_t n) { return ranks % n == 0 && experts % n == 0; });
  };
  if (experts % expert_ranks != 0) {
    Reject(
        "parallel.expert_ranks ({}) must divide model.moe.experts ({}). With --ranks {} these "
        "would do: {}",
        expert_ranks, ToString(*Fields::Write(recipe.model.moe).Find("experts")), ranks,
        expert_ranks_that_would());
  }
  if (ranks % expert_ranks != 0) {
    Reject(
        "parallel.expert_ranks ({}) must divide the number of ranks ({}). These values of it would "
        "do: {}. So would these of --ranks: {}",
        expert_ranks, ranks, expert_ranks_that_would(), ranks_that_would());
  }
  if (!divides_batch(ranks)) {
    Reject(
        "train.batch_size ({}) in micro-batches of {} cannot be divided among {} ranks. These "
        "values of --ranks would do: {}",
        batch, micro_batch, ranks, ranks_that_would());
  }
  recipe.train.micro_batch_size = std::min(micro_batch, batch / ranks);
  return {rank, ranks, expert_ranks};
}

}  // namespace starmoe
