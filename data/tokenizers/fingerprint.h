#pragma once

#include <cstdint>

#include "data/tokenizers/section.h"

namespace starmoe {

// Hashes the parts of a valid tokenizer.json that decide the ids of a text. Versions of the
// `tokenizers` package spell merges and defaults differently, and the hash does not show that.
uint64_t PipelineFingerprint(const Json& document, bool is_bpe, int32_t end_of_text,
                             bool splits_special_tokens);

}  // namespace starmoe
