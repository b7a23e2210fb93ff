#pragma once

#include <vector>

#include "data/text/corpus.h"
#include "recipes/eval/scorer.h"

namespace starmoe {

// The mean loss of each of a corpus's first samples, cut as in training. Every rank gets them all.
std::vector<double> SampleLosses(const Llama& model, const Corpus& corpus, int64_t seq_len,
                                 int64_t samples, const ScoringOptions& options);

}  // namespace starmoe
