#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "layers/models/llama.h"
#include "routing/core/adaptation.h"

namespace starmoe {

// A sequence, of which the last `scored` tokens are to be predicted. At least one comes before.
struct ScoreRequest {
  std::vector<int32_t> tokens;
  int64_t scored;
  bool check_greedy = false;
};

struct Score {
  double log_probability;
  bool greedy;  // If checked: whether each scored token was the likeliest.
};

inline constexpr int64_t kMostBatchTokens = 1 << 17;  // Routed rows are numbered in 32 bits.

struct ScoringOptions {
  int64_t batch_tokens = 2048;           // In one pass, unless a single sequence has more.
  std::function<void(double)> progress;  // Gets the share that is done. May be empty.
  Adaptation adaptation = {};            // Leaves the routers adapted.
};

// Every rank gives all the requests and gets all the scores. The batches, and so the results, do
// not depend on the number of ranks; but routers adapt to the batches of all ranks at once.
std::vector<Score> ScoreAll(const Llama& model, std::span<const ScoreRequest> requests,
                            const ScoringOptions& options);

}  // namespace starmoe
