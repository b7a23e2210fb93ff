#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <cstdint>

#include "layers/hf/families.h"
#include "layers/hf/hf_folder.h"
#include "layers/models/model_config.h"

namespace starmoe {

// A config.json of transformers or timm, in our terms.
struct HfConfig {
  const HfFamily* family;
  ConfigNode model;  // The keys of a recipe's model section.

  std::vector<std::string> ignored;  // As in the family, with those that this config adds.
  std::array<int64_t, 2> fp8_block = {128, 128};  // The rows and columns that share a scale.
};

// These reject any setting that would change the result and is not implemented.
HfConfig ReadHfConfig(const HfFolder& folder);
HfConfig TranslateHfConfig(nlohmann::json config, const std::string& origin);

// Describes a model as nearly as the family can, in keys that transformers 4 and 5 both read. A
// ViT's preprocessor_config.json is under the key "preprocessor".
nlohmann::json WriteHfConfig(const ModelConfig& model, const HfFamily& family);

}  // namespace starmoe
