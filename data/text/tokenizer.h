#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// Trains SentencePiece BPE with byte fallback on a sample of the text among the inputs. The
// vocabulary is smaller than `vocab_size` if the text is too short to fill it.
std::unique_ptr<Tokenizer> TrainTokenizer(const std::vector<std::string>& patterns,
                                          int64_t vocab_size,
                                          const std::string& text_field = "text");

}  // namespace starmoe
