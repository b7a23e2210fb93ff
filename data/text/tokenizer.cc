#include "data/text/tokenizer.h"

#include <functional>

#include "data/text/training_sample.h"
#include "data/tokenizers/sentencepiece.h"
#include "engine/base/error.h"

namespace starmoe {

std::unique_ptr<Tokenizer> TrainTokenizer(std::vector<Input> inputs, int64_t vocab_size,
                                          const TextOptions& options) {
  constexpr int64_t kMaxVocabulary = 1 << 24;
  const int64_t pieces = vocab_size - kSentencePieceReservedIds;
  if (pieces < 1 || vocab_size > kMaxVocabulary) {
    Reject(
        "cannot train a tokenizer with a vocab_size of {}: it must be at least {}, for the 256 "
        "bytes, the special tokens and the space, and at most {}",
        vocab_size, kSentencePieceReservedIds + 1, kMaxVocabulary);
  }
  const Path first = inputs.at(0).path;
  std::erase_if(inputs, std::mem_fn(&Input::is_shard));
  const std::vector<std::string> sample = SampleText(inputs, options);
  if (sample.empty()) Reject("{} has no text to train a tokenizer on", first.string());
  // Each character that the trainer sees takes an id, so leave at least half of them for merges.
  return TrainSentencePiece(KeepCommonCharacters(sample, (pieces + 1) / 2), vocab_size);
}

}  // namespace starmoe
