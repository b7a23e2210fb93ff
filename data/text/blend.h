#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/text/corpus.h"

namespace starmoe {

// Corpora, and the proportions in which their samples are drawn.
struct Blend {
  std::vector<Corpus> corpora;
  std::vector<double> weights;

  int64_t tokens() const;

  // The blend's name in messages.
  std::string name() const;

  // Moves the end of each corpus into the result: that fraction of it, or else one sample.
  Blend HoldOut(double fraction, int64_t seq_len);

  // These three do what Corpus's do, with the budget of tokens divided among the corpora.
  void CheckVocabulary(int64_t vocab_size) const;
  int32_t LargestToken() const;
  uint64_t fingerprint() const;  // Covers the weights too, unless there is one corpus.
};

}  // namespace starmoe
