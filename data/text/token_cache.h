#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/text/inputs.h"
#include "data/text/tokenizer.h"

namespace starmoe {

// Returns $XDG_CACHE_HOME/starmoe/tokens, or ~/.cache/starmoe/tokens.
Path DefaultCacheFolder();

struct CachedTokens {
  std::unique_ptr<Shard> reader;
  std::vector<int64_t> tokens_in_file;
};

// The documents of text files, each followed by the end-of-text token, from one entry of the
// cache. Builds the entry if it is missing or damaged. Processes may do so at the same time.
CachedTokens TokenizeThroughCache(const std::vector<Input>& files, const Tokenizer& tokenizer,
                                  const Path& cache_folder, const TextOptions& options);

}  // namespace starmoe
