#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// Every method may be called from several threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual int64_t vocab_size() const = 0;

  // Negative if the tokenizer has no such token.
  virtual int32_t end_of_text() const = 0;

  // Adds no special tokens.
  virtual std::vector<int32_t> Encode(std::string_view text) const = 0;

  // Special tokens give no text; nor do ids past the vocabulary, which a padded model can sample.
  virtual std::string Decode(std::span<const int32_t> tokens) const = 0;

  // Writes, atomically and into an existing folder, what LoadTokenizer reads.
  virtual void Save(const Path& folder) const = 0;

  // Of the tokenizer's content, wherever that is stored.
  virtual uint64_t fingerprint() const = 0;
};

// Takes a SentencePiece model, or a folder that has one as tokenizer.model.
std::unique_ptr<Tokenizer> LoadTokenizer(const Path& file_or_folder);

bool HasTokenizer(const Path& folder);

// Trains SentencePiece BPE with byte fallback on a sample of the text among the inputs. The
// vocabulary is smaller than `vocab_size` if the text is too short to fill it.
std::unique_ptr<Tokenizer> TrainTokenizer(const std::vector<std::string>& patterns,
                                          int64_t vocab_size,
                                          const std::string& text_field = "text");

}  // namespace starmoe
