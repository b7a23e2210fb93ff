#pragma once

#include "data/tokenizers/config.h"

namespace starmoe {

// The formats that came before tokenizer.json, each translated into such a document. The special
// tokens that the format implies are named in `config`.

Json ReadGpt2Files(const Path& vocab_file, const Path& merges_file, TokenizerConfig& config);

Json ReadBertFile(const Path& vocab_file, TokenizerConfig& config);

}  // namespace starmoe
