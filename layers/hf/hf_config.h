#pragma once

#include <cstdint>
#include <optional>

#include "engine/base/file.h"
#include "engine/config/node.h"

namespace starmoe {

// A transformers config.json, in our terms.
struct HfConfig {
  ConfigNode model;  // The keys of a recipe's model section.
  int64_t context;   // The longest sequence that it was made for.

  // Attention here always sees the whole sequence, which is the same model only up to this length.
  std::optional<int64_t> sliding_window;
};

bool IsHfFolder(const Path& folder);

// Rejects any setting that would change the result and is not implemented.
HfConfig ReadHfConfig(const Path& folder);

}  // namespace starmoe
