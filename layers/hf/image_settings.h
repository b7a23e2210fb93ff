// What ViT's files say beside a transformers config.json.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "layers/models/model_config.h"

namespace starmoe {

// timm's config.json, as transformers would have it. Its settings for images come as the key
// "preprocessor", in the form of a preprocessor_config.json.
nlohmann::json FromTimmConfig(const nlohmann::json& timm, const std::string& origin);

// The keys of model.image that a preprocessor_config.json gives, for a model that sees `size`.
nlohmann::json ImageKeys(const nlohmann::json& preprocessor, int64_t size,
                         const std::string& origin);

// The preprocessor_config.json from which ImageKeys gives these settings back.
nlohmann::json PreprocessorOf(const ImageConfig& image);

}  // namespace starmoe
