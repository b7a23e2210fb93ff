#pragma once

#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// The text that each token adds. A character that takes several tokens comes with its last, and a
// special token adds none. Without a tokenizer, a token is shown by its id.
std::vector<std::string> TokenPieces(std::span<const int32_t> ids, const Tokenizer* tokenizer);

}  // namespace starmoe
