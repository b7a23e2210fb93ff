#pragma once

#include <memory>

#include "data/tokenizers/config.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// The tokenizer that a tokenizer.json describes. Refusals name `file`.
std::unique_ptr<Tokenizer> BuildPipeline(Json document, const Path& file, TokenizerConfig config);

}  // namespace starmoe
