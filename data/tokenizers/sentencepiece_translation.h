#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "data/tokenizers/config.h"
#include "data/tokenizers/sentencepiece_proto.h"
#include "data/tokenizers/text_template.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// The tokens that start and end a text, and whether EncodeWithSpecialTokens adds them.
struct TextEnds {
  int32_t start = -1;
  int32_t end = -1;
  bool adds_start = false;
  bool adds_end = false;

  TextTemplate Template() const {
    return TextTemplate::AroundEach(adds_start ? start : -1, adds_end ? end : -1);
  }
};

// The model's unknown, control and user-defined pieces.
std::vector<AddedToken> MarkerPieces(const SentencePieceProto& proto);

// What about the model may make its translation give other ids. Empty if nothing does.
std::string_view WhyInexact(const SentencePieceProto& proto);

// Translates an exact model to a tokenizer.json, and adjusts `config` to suit. `added` includes the
// marker pieces. transformers' own translation differs from SentencePiece on leading spaces.
Json Translate(const SentencePieceProto& proto, const TextEnds& ends,
               const std::vector<AddedToken>& added, TokenizerConfig& config);

// Whether the model is of the kind that Llama 2 has and that is trained here.
bool IsPlainBpe(const SentencePieceProto& proto);

// The translation, which encodes valid UTF-8 several times as fast as the library; or null, unless
// the model is of that kind.
std::unique_ptr<Tokenizer> FastEncoderFor(std::string_view model);

// Writes the model, and its translation as tokenizer.json. Rejects a model whose translation may
// give other ids.
void ExportSentencePiece(std::string_view model, const TextEnds& ends,
                         const std::vector<AddedToken>& added, TokenizerConfig config,
                         const Path& folder);

// Whether the folder's tokenizer.json is the translation of its tokenizer.model, and unchanged.
bool IsSentencePieceExport(const Path& folder);

}  // namespace starmoe
