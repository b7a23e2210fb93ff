#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "recipes/tasks/evaluation_plan.h"

namespace starmoe {

// With its shared prompts repeated, a batch has at most this many times `batch_tokens`.
constexpr int64_t kMostRepeats = 4;

// A sequence, of which the last `scored` tokens are to be predicted. At least one comes before.
struct ScoreRequest {
  std::vector<int32_t> tokens;
  int64_t scored;
  bool check_greedy = false;
  std::vector<int32_t> document_positions =
      {};  // For all tokens but the last, in all requests or in none.
};

struct Score {
  double log_probability;
  bool greedy;  // If it was checked, this says whether each scored token was the likeliest.
};

// Every rank gives all the requests and gets all the scores. The batches, and so the results, do
// not depend on the number of ranks; but routers adapt to the batches of all ranks at once. A pass
// has up to `batch_tokens` distinct tokens, unless a single sequence has more.
std::vector<Score> ScoreAll(const Model& model, std::span<const ScoreRequest> requests,
                            int64_t batch_tokens, const PassOptions& options = {});

// exp(loss), with the standard error to first order.
inline Statistic PerplexityOf(const Statistic& loss) {
  return {"perplexity", std::exp(loss.value), std::exp(loss.value) * loss.standard_error};
}

}  // namespace starmoe
