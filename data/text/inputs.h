#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

struct Input {
  enum class Kind { kText, kMegatron };

  Kind kind;
  Path path;  // For a Megatron pair, its prefix.
};

// Expands file names, Megatron prefixes and globs of either. Each must match something.
std::vector<Input> FindInputs(const std::vector<std::string>& patterns);

// Whether any input is text rather than tokens.
bool NeedsTokenizer(const std::vector<std::string>& patterns);

}  // namespace starmoe
