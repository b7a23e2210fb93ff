#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/text/corpus.h"
#include "data/text/tokenizer.h"

namespace starmoe {

// Returns at least `bytes` of made-up words in sentences and paragraphs, some of them not ASCII.
std::string MadeUpText(size_t bytes, uint64_t seed = 0);

// A tokenizer of 400 ids, trained on such text.
const Tokenizer& SmallTokenizer();

// Writes a Megatron pair and returns its prefix.
std::string WriteTokens(const Path& prefix, const std::vector<std::vector<int32_t>>& documents,
                        int64_t vocab_size = 1000);

std::vector<int32_t> AllTokens(const Corpus& corpus);

}  // namespace starmoe
