#pragma once

#include <string>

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

}  // namespace starmoe
