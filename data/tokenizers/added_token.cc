#include "data/tokenizers/added_token.h"

#include <nlohmann/json.hpp>

namespace starmoe {

AddedToken AddedToken::Read(const Section& section, bool special) {
  if (section.is_text()) {
    return {.content = section.Text(), .special = special, .normalized = !special};
  }
  section.Allow(
      {"id", "content", "special", "normalized", "single_word", "lstrip", "rstrip", "__type"});
  special = special || section["special"].Flag(false);
  return {.content = section["content"].Text(),
          .special = special,
          .normalized = section["normalized"].Flag(!special),
          .single_word = section["single_word"].Flag(false),
          .lstrip = section["lstrip"].Flag(false),
          .rstrip = section["rstrip"].Flag(false)};
}

Json AddedToken::ToJson() const {
  return {{"content", content},         {"special", special}, {"normalized", normalized},
          {"single_word", single_word}, {"lstrip", lstrip},   {"rstrip", rstrip}};
}

}  // namespace starmoe
