#include <string>

#include "data/tokenizers/sentencepiece_translation.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

// This key of tokenizer_config.json holds a digest of the model and its translation.
constexpr const char* kDigestKey = "starmoe_sentencepiece_digest";

std::string Digest(std::string_view model, std::string_view translation) {
  return fmt::format("{:016x}", Hash(translation, Hash(model)));
}

}  // namespace

void ExportSentencePiece(std::string_view model, const TextEnds& ends,
                         const std::vector<AddedToken>& added, TokenizerConfig config,
                         const Path& folder) {
  const SentencePieceProto proto(model);
  if (const std::string_view reason = WhyInexact(proto); !reason.empty()) {
    Reject(
        "transformers would give other ids for some text, since the SentencePiece model {}; "
        "--tokenizer can name a tokenizer.json, or be `none` for the weights alone",
        reason);
  }
  const std::string translation = Translate(proto, ends, added, config).dump();
  config.Set(kDigestKey, Digest(model, translation));
  WriteTokenizerFiles(folder,
                      {.config = config.Text(), .sentencepiece = model, .pipeline = translation});
}

bool IsSentencePieceExport(const Path& folder) {
  if (!IsFile(folder / kSentencePieceFile) || !IsFile(folder / kPipelineFile)) return false;
  const TokenizerConfig config = TokenizerConfig::Read(folder);
  const Section digest = config.root()[kDigestKey];
  return digest.is_text() && digest.Text() == Digest(ReadFile(folder / kSentencePieceFile),
                                                     ReadFile(folder / kPipelineFile));
}

}  // namespace starmoe
