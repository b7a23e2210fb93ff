#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/text/tokenizer.h"
#include "layers/models/model.h"

namespace starmoe {

struct SamplingConfig {
  int64_t max_tokens = 100;
  double temperature = 0.8;
  int64_t top_k = 40;
  int64_t seed = 0;

  void Describe(Fields& f);
};

// `draw` is uniform in (0, 1).
int32_t SampleToken(std::span<const float> logits, const SamplingConfig& config, double draw);

// Feeds a model one growing sequence through its mixers' caches. When the context is full it starts
// again from the later half, since positions past the context were never trained.
class Continuation {
 public:
  Continuation(const Model& model, int64_t context)
      : model_(model), cache_{.max_length = context} {}

  // Appends tokens, and returns the logits of the next.
  std::vector<float> Feed(std::span<const int32_t> tokens);

 private:
  const Model& model_;
  SequenceCache cache_;
  int64_t cached_tokens_ = 0;
  std::vector<int32_t> history_;
};

struct Generation {
  std::string text;             // The prompt and its continuation.
  std::vector<int32_t> tokens;  // The continuation, without the prompt or an end token.
};

// Stops at the tokenizer's end-of-text token, and at any of `end_tokens`.
Generation Generate(const Model& model, const Tokenizer& tokenizer,
                    std::span<const int32_t> end_tokens, int64_t context, const std::string& prompt,
                    const SamplingConfig& config);

}  // namespace starmoe
