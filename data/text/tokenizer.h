#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/text/inputs.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// Trains SentencePiece BPE with byte fallback on a sample of the text among the inputs. The
// vocabulary is smaller than `vocab_size` if the text is too short to fill it.
std::unique_ptr<Tokenizer> TrainTokenizer(std::vector<Input> inputs, int64_t vocab_size,
                                          const TextOptions& options = {});

}  // namespace starmoe
