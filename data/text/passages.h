#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/text/documents.h"
#include "data/text/tokenizer.h"

namespace starmoe {

// A document, or a part of a long one, that can be encoded apart from the rest.
//
// Tokenizers treat the start of a text specially: they add a space to it, or strip one. So a part
// is encoded after a little of the text before it, and the tokens of that context are dropped.
struct Passage {
  std::string text;  // Starts with the context.
  size_t context_size;
  size_t file;
  bool ends_document;
};

std::vector<int32_t> Encode(const Passage& passage, const Tokenizer& tokenizer);

// Streams documents as passages, cut where the tokenizer shows that no token spans the cut.
class PassageReader {
 public:
  PassageReader(std::vector<Input> files, const Tokenizer& tokenizer, TextOptions options = {});

  std::optional<Passage> Next();

  double Progress() const { return documents_.Progress(); }
  const std::vector<int64_t>& skipped_rows() const { return documents_.skipped_rows(); }

 private:
  DocumentReader documents_;
  const Tokenizer& tokenizer_;
  Fragment pending_{};  // The part of the current document read so far.
  size_t start_ = 0;    // Where the next passage's context starts in `pending_`.
  size_t context_size_ = 0;
};

}  // namespace starmoe
