#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <vector>

#include "layers/hf/hf_folder.h"

namespace starmoe {

// What a published model says about generating: its generation_config.json, and the ids of the
// start, end and padding tokens in its config.json. Checkpoints carry both on to an export.
class GenerationSettings {
 public:
  static GenerationSettings Import(const HfFolder& folder);

  // These read and write a checkpoint's copy. A model that was never imported has none.
  static GenerationSettings Load(const Path& checkpoint);
  void Save(const Path& checkpoint) const;

  // The tokens at which transformers' `generate` stops.
  std::vector<int32_t> EndTokens() const;
  void AddEndToken(int32_t token);

  // Writes generation_config.json, if there is one, and sets the ids that are known in `config`.
  void Export(const Path& folder, nlohmann::json& config) const;

 private:
  nlohmann::json token_ids_ = nlohmann::json::object();
  nlohmann::json generation_;  // Null if there is no such file.
};

}  // namespace starmoe
