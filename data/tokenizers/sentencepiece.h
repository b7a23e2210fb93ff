#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/tokenizers/config.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// SentencePiece's header declares its own absl::string_view, which clashes with Abseil's. So this
// part cannot include error.h, and throws std::invalid_argument for what the library refuses.

// In a model trained here: <unk>, <s>, </s> and the bytes.
inline constexpr int64_t kSentencePieceReservedIds = 3 + 256;

// The model as the library reads it. Tokens that the config adds are left to OpenSentencePiece.
std::unique_ptr<Tokenizer> ParseSentencePiece(std::string model, TokenizerConfig config = {});

// The vocabulary must have room for the reserved ids and every character of the sentences.
std::unique_ptr<Tokenizer> TrainSentencePiece(const std::vector<std::string>& sentences,
                                              int64_t vocab_size);

}  // namespace starmoe
