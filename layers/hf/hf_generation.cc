#include "layers/hf/hf_generation.h"

#include <algorithm>
#include <limits>

#include "engine/base/error.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

using nlohmann::json;

constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kTokenIdsFile = "special_token_ids.json";
constexpr const char* kEndKey = "eos_token_id";

// The key may be absent, null, one id or a list.
json ListedEnds(const json& settings) {
  const json ends = settings.value(kEndKey, json());
  return ends.is_array() ? ends : ends.is_null() ? json::array() : json::array({ends});
}

// A multimodal model's config has the ids in its text part.
json ReadWithEnds(const Path& file) {
  json settings = ReadJsonObject(file);
  const json text = settings.value("text_config", json());
  for (const auto& [key, value] : text.items()) {
    if (key.ends_with("_token_id") && settings[key].is_null()) settings[key] = value;
  }
  for (const json& id : ListedEnds(settings)) {
    if (id.is_number_integer() && id >= -1 && id <= std::numeric_limits<int32_t>::max()) continue;
    Reject("{}: {} must be an id or a list of ids, but is {}", file.string(), kEndKey,
           settings[kEndKey].dump());
  }
  return settings;
}

void AddEnd(json& settings, int32_t token) {
  json ends = ListedEnds(settings);
  if (std::count(ends.begin(), ends.end(), token) > 0) return;
  ends.push_back(token);
  settings[kEndKey] = ends.size() == 1 ? ends[0] : ends;
}

void WriteSettings(const Path& file, const json& settings) {
  if (!settings.empty()) WriteFileAtomically(file, settings.dump(2) + "\n");
}

}  // namespace

GenerationSettings GenerationSettings::Import(const HfFolder& folder) {
  GenerationSettings settings;
  const json config = ReadWithEnds(folder.Get("config.json"));
  for (const char* key : {"bos_token_id", kEndKey, "pad_token_id"}) {
    if (config.contains(key) && !config[key].is_null()) settings.token_ids_[key] = config[key];
  }
  if (folder.Has(kGenerationFile)) settings.generation_ = ReadWithEnds(folder.Get(kGenerationFile));
  return settings;
}

GenerationSettings GenerationSettings::Load(const Path& checkpoint) {
  GenerationSettings settings;
  const Path ids = checkpoint / kTokenIdsFile, generation = checkpoint / kGenerationFile;
  if (std::filesystem::exists(ids)) settings.token_ids_ = ReadWithEnds(ids);
  if (std::filesystem::exists(generation)) settings.generation_ = ReadWithEnds(generation);
  return settings;
}

void GenerationSettings::Save(const Path& checkpoint) const {
  WriteSettings(checkpoint / kTokenIdsFile, token_ids_);
  WriteSettings(checkpoint / kGenerationFile, generation_);
}

std::vector<int32_t> GenerationSettings::EndTokens() const {
  const bool overrules = !generation_.is_null() && !ListedEnds(generation_).empty();
  std::vector<int32_t> ends = ListedEnds(overrules ? generation_ : token_ids_);
  std::erase(ends, -1);  // Some configs write this for none.
  return ends;
}

void GenerationSettings::AddEndToken(int32_t token) {
  if (!generation_.is_null()) {
    for (const int32_t known : EndTokens()) AddEnd(generation_, known);
    AddEnd(generation_, token);
  }
  AddEnd(token_ids_, token);
}

void GenerationSettings::Export(const Path& folder, json& config) const {
  config.update(token_ids_);
  WriteSettings(folder / kGenerationFile, generation_);
}

}  // namespace starmoe
