#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>

#include "layers/hf/families.h"
#include "layers/hf/hf_folder.h"
#include "layers/models/model_config.h"

namespace starmoe {

// A config.json of transformers or timm, in our terms.
struct HfConfig {
  const HfFamily* family;
  ConfigNode model;  // The keys of a recipe's model section.

  // Attention here always sees the whole sequence, which is the same model only up to this length.
  std::optional<int64_t> sliding_window;
};

// These reject any setting that would change the result and is not implemented.
HfConfig ReadHfConfig(const HfFolder& folder);
HfConfig TranslateHfConfig(nlohmann::json config, const std::string& origin);

// Describes a model as nearly as the family can, in keys that transformers 4 and 5 both read.
nlohmann::json WriteHfConfig(const ModelConfig& model, const HfFamily& family);

}  // namespace starmoe
