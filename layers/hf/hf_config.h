#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>

#include "engine/base/file.h"
#include "layers/hf/families.h"
#include "layers/models/llama_config.h"

namespace starmoe {

// A transformers config.json, in our terms.
struct HfConfig {
  const HfFamily* family;
  ConfigNode model;  // The keys of a recipe's model section.

  // Attention here always sees the whole sequence, which is the same model only up to this length.
  std::optional<int64_t> sliding_window;
};

// These reject any setting that would change the result and is not implemented.
HfConfig ReadHfConfig(const Path& file);
HfConfig TranslateHfConfig(nlohmann::json config, const std::string& source);

// As near as the family can say it, in keys that transformers 4 and 5 both read.
nlohmann::json WriteHfConfig(const LlamaConfig& model, const HfFamily& family);

}  // namespace starmoe
