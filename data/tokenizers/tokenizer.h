#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// What a classifier reads. A segment tells which text of a pair a token belongs to.
struct Segmented {
  std::vector<int32_t> ids, segments;
};

// Every method may be called from several threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual int64_t vocab_size() const = 0;

  // Each is negative if the tokenizer has no such token.
  virtual int32_t start_of_text() const = 0;
  virtual int32_t end_of_text() const = 0;

  // Adds no special tokens.
  virtual std::vector<int32_t> Encode(std::string_view text) const = 0;

  // Adds the tokens that transformers' `tokenizer(text)` puts around a text.
  virtual std::vector<int32_t> EncodeWithSpecialTokens(std::string_view text) const = 0;

  // Gives what transformers' `tokenizer(text, pair, truncation=True, max_length=max_length)` does,
  // but is never empty. With kAlways, a tokenizer that would add no tokens gets BERT's template.
  enum class SpecialTokens { kTokenizersOwn, kAlways };
  virtual Segmented EncodeSegments(std::string_view text, const std::optional<std::string>& pair,
                                   int64_t max_length,
                                   SpecialTokens special_tokens = SpecialTokens::kAlways) const = 0;

  // Special tokens give no text; nor do ids past the vocabulary, which a padded model can sample.
  virtual std::string Decode(std::span<const int32_t> tokens) const = 0;

  // Writes, atomically and into an existing folder, what LoadTokenizer reads. Removes the files of
  // an earlier tokenizer that would be read in preference.
  virtual void Save(const Path& folder) const = 0;

  // Writes what Save does, and whatever else transformers' AutoTokenizer needs to give the same
  // ids. Rejects a tokenizer for which it cannot.
  virtual void Export(const Path& folder) const = 0;

  // Tokenizers with the same fingerprint have the same ids from Encode, and the same end-of-text
  // token. It survives Save and Export, and ignores decoding and the tokens put around a text.
  virtual uint64_t fingerprint() const = 0;
};

// Takes a tokenizer.json, a SentencePiece model, GPT-2's vocab.json with its merges.txt, or BERT's
// vocab.txt; or a folder, from which it takes the first of these.
std::unique_ptr<Tokenizer> LoadTokenizer(const Path& file_or_folder);

bool HasTokenizer(const Path& folder);

// Every file that LoadTokenizer may read from a folder, or that Save and Export may write.
const std::vector<std::string>& TokenizerFileNames();

}  // namespace starmoe
