#pragma once

#include <string>
#include <vector>

#include "data/text/shard.h"

namespace starmoe {

struct Input {
  enum class Kind { kText, kShard };

  Kind kind;
  Path path;  // Of a Megatron pair, the .bin file.
  ShardFormat format = nullptr;
};

// Expands file names, Megatron prefixes and globs of either. Each must match something. One that
// starts with "uint16:" or "uint32:" names files of bare tokens.
std::vector<Input> FindInputs(const std::vector<std::string>& patterns);

// Whether any input is text rather than tokens.
bool NeedsTokenizer(const std::vector<std::string>& patterns);

}  // namespace starmoe
