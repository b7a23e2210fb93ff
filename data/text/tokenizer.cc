#include "data/text/tokenizer.h"

#include "data/text/inputs.h"
#include "data/text/training_sample.h"
#include "data/tokenizers/sentencepiece.h"
#include "engine/base/error.h"

namespace starmoe {

std::unique_ptr<Tokenizer> TrainTokenizer(const std::vector<std::string>& patterns,
                                          int64_t vocab_size, const std::string& text_field) {
  constexpr int64_t kMaxVocabulary = 1 << 24;
  const int64_t pieces = vocab_size - kSentencePieceReservedIds;
  if (pieces < 1 || vocab_size > kMaxVocabulary) {
    Reject(
        "cannot train a tokenizer with a vocab_size of {}: it must be at least {}, for the 256 "
        "bytes, the special tokens and the space, and at most {}",
        vocab_size, kSentencePieceReservedIds + 1, kMaxVocabulary);
  }
  std::vector<Path> files;
  for (const Input& input : FindInputs(patterns)) {
    if (input.kind == Input::Kind::kText) files.push_back(input.path);
  }
  const std::vector<std::string> sample = SampleText(files, text_field);
  if (sample.empty()) Reject("{} has no text to train a tokenizer on", patterns.front());
  // Each character that the trainer sees takes an id, so leave at least half of them for merges.
  return TrainSentencePiece(KeepCommonCharacters(sample, (pieces + 1) / 2), vocab_size);
}

}  // namespace starmoe
