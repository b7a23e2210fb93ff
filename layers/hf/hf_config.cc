#include "layers/hf/hf_config.h"

#include <nlohmann/json.hpp>

#include <array>
#include <string>
#include <utility>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using nlohmann::json;

// Their key, our key, and what transformers assumes when theirs is absent. Later rows win.
struct KeyMapping {
  const char* theirs;
  const char* ours;
  const char* otherwise;
};

constexpr auto kMixtralKeys = std::to_array<KeyMapping>({
    {"/vocab_size", "vocab_size", "32000"},
    {"/hidden_size", "width", "4096"},
    {"/num_hidden_layers", "layers", "32"},
    {"/num_attention_heads", "heads", "32"},
    {"/num_key_value_heads", "kv_heads", nullptr},
    {"/head_dim", "head_dim", nullptr},
    {"/rms_norm_eps", "norm_eps", "1e-5"},
    {"/tie_word_embeddings", "tie_embeddings", "false"},
    {"/rope_theta", "rope_theta", "1e6"},
    {"/rope_parameters/rope_theta", "rope_theta", nullptr},
    {"/intermediate_size", "moe.expert_width", "14336"},
    {"/num_local_experts", "moe.experts", "8"},
    {"/num_experts", "moe.experts", nullptr},
    {"/num_experts_per_tok", "moe.top_k", "2"},
});

const json& At(const json& config, const char* pointer) {
  static const json absent;
  const json::json_pointer path(pointer);
  return config.contains(path) ? config.at(path) : absent;
}

void RejectUnimplemented(const json& config, const std::string& source) {
  const std::array<std::pair<const char*, json>, 10> only = {{
      {"/model_type", "mixtral"},
      {"/hidden_act", "silu"},
      {"/attention_dropout", 0},
      {"/router_jitter_noise", 0},
      {"/rope_scaling/type", "default"},
      {"/rope_scaling/rope_type", "default"},
      {"/rope_parameters/rope_type", "default"},
      {"/rope_parameters/partial_rotary_factor", 1},
      {"/partial_rotary_factor", 1},
      {"/quantization_config", nullptr},
  }};
  if (!config.contains("model_type")) Reject("{} has no model_type", source);
  for (const auto& [pointer, implemented] : only) {
    const json& value = At(config, pointer);
    if (value.is_null() || value == implemented) continue;
    Reject("{}: {} is {}, but only {} is implemented", source, pointer + 1, value.dump(),
           implemented.dump());
  }
}

HfConfig Translate(const json& config, const std::string& source) {
  RejectUnimplemented(config, source);
  HfConfig result;
  result.context = config.value("max_position_embeddings", int64_t{131072});
  const auto set = [&](const char* key, std::string text) {
    Merge(
        result.model,
        Nest(key, {.kind = ConfigNode::Kind::kScalar, .text = std::move(text), .origin = source}));
  };
  set("moe.router.type", "linear");
  set("moe.router.normalize_weights", "true");
  for (const auto& [theirs, ours, otherwise] : kMixtralKeys) {
    if (const json& value = At(config, theirs); !value.is_null()) {
      set(ours, value.dump());
    } else if (otherwise != nullptr) {
      set(ours, otherwise);
    }
  }
  if (const json& window = At(config, "/sliding_window"); !window.is_null()) {
    result.sliding_window = window.get<int64_t>();
  }
  return result;
}

}  // namespace

bool IsHfFolder(const Path& folder) { return std::filesystem::exists(folder / "config.json"); }

HfConfig ReadHfConfig(const Path& folder) {
  const Path path = folder / "config.json";
  try {
    return Translate(json::parse(ReadFile(path)), path);
  } catch (const json::exception& error) {
    Reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace starmoe
