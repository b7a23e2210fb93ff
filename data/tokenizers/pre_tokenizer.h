#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/core/utf8.h"
#include "data/tokenizers/section.h"

namespace starmoe {

// The options of the pre-tokenizer and the decoder that write a space as a visible character.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  explicit Metaspace(const Section& section)
      : replacement(section["replacement"].Text()), split(section["split"].Flag(true)) {
    section.Allow({"replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"});
    if (CountCharacters(replacement) != 1) section["replacement"].Refuse("must be one character");
    const std::string scheme = section["prepend_scheme"].Text("always");
    if (scheme == "never" || !section["add_prefix_space"].Flag(true)) {
      prepend = Prepend::kNever;
    } else if (scheme == "first") {
      prepend = Prepend::kFirst;
    } else if (scheme != "always") {
      section["prepend_scheme"].RefuseValue();
    }
  }

  std::string replacement;
  bool split;
  Prepend prepend = Prepend::kAlways;
};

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
