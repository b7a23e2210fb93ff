#pragma once

#include "layers/hf/families.h"

namespace starmoe {

extern const HfDialect kQwenDialect, kQwen35Dialect, kGptOssDialect, kGemmaDialect;
extern const HfDialect kDeepSeekDialect, kDeepSeekV2Dialect, kDeepSeekV3Dialect, kGlmDialect;
extern const HfDialect kRobertaDialect;

// Reads a whole number from `least` to 2^31, which is `otherwise` if the key is absent or null.
int64_t HfNumber(const nlohmann::json& config, const std::string& origin, const char* key,
                 int64_t otherwise, int64_t least = 1);

}  // namespace starmoe
