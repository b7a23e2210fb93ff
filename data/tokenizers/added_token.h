#pragma once

#include <cstdint>
#include <string>

#include "data/tokenizers/section.h"

namespace starmoe {

// A token that is found in the text before the model sees it.
struct AddedToken {
  // Reads a string, or an object with "content" and flags. The id is left unset.
  static AddedToken Read(const Section& section, bool special);

  Json ToJson() const;  // Leaves out the id.

  std::string content;
  int32_t id = -1;
  bool special = false;      // Gives no text when decoded.
  bool normalized = false;   // Is sought after the normalizer, not before.
  bool single_word = false;  // Is not found inside a word.
  bool lstrip = false;       // Takes the whitespace on its left with it.
  bool rstrip = false;
};

}  // namespace starmoe
