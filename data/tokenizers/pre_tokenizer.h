#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <string_view>
#include <vector>

#include "data/tokenizers/section.h"

namespace starmoe {

// The "pre_tokenizer" of a tokenizer.json: splits text into words, which no token may span.
class PreTokenizer {
 public:
  using Take = absl::FunctionRef<void(std::string_view)>;
  using Stage = std::function<void(std::string_view text, bool starts_input, Take take)>;

  PreTokenizer(const Section& section, bool follows_normalizer);

  // Gives `take` each non-empty word. `starts_input` is false for the text after an added token.
  void Split(std::string_view text, bool starts_input, Take take) const {
    Run(0, text, starts_input, take);
  }

 private:
  void Add(const Section& section);
  void AddByteLevel(const Section& section);
  void AddMetaspace(const Section& section);
  void Run(size_t stage, std::string_view text, bool starts_input, Take take) const;

  bool follows_normalizer_;
  std::vector<Stage> stages_;
};

}  // namespace starmoe
