#include "layers/hf/dialects.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <functional>
#include <map>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using nlohmann::json;

constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";
constexpr const char* kLinear = "linear_attention";

int64_t LayersIn(const json& config) { return config.at("num_hidden_layers"); }

// Says for each layer whether it has full attention, and not the `other` type. `is_full` decides
// where the config does not.
std::vector<bool> FullLayers(const json& config, const std::string& origin, const char* other,
                             const std::function<bool(int64_t)>& is_full) {
  const json types = config.value("layer_types", json());
  std::vector<bool> full;
  for (int64_t layer = 0; layer < LayersIn(config); ++layer) {
    full.push_back(types.is_null() ? is_full(layer)
                                   : types.size() > full.size() && types[layer] == kFull);
    if (types.is_null() ||
        (std::ssize(types) == LayersIn(config) && (full.back() || types[layer] == other)))
      continue;
    Reject("{}: layer_types must list {} or {} for each layer", origin, kFull, other);
  }
  return full;
}

// A window that no layer has is dropped, so that one model has one description.
void ReadWindows(json& config, const std::vector<bool>& full) {
  if (std::ranges::count(full, false) == 0) config["sliding_window"] = nullptr;
  for (const bool global : full) {
    config["mixers"].push_back(
        {{"type", "attention"}, {"global", global && !config["sliding_window"].is_null()}});
  }
}

void WriteWindows(json& config) {
  for (const json& mixer : config["mixers"]) {
    config["layer_types"].push_back(
        mixer.value("global", true) || config["sliding_window"].is_null() ? kFull : kSliding);
  }
  if (config["sliding_window"].is_null()) config.erase("sliding_window");
}

void ReadQwen(json& config, const std::string& origin) {
  config.emplace("sliding_window", 4096);
  if (config["use_sliding_window"] != true) config["sliding_window"] = nullptr;
  if (config["model_type"] == "qwen3_moe") return;  // Its window is on every layer.
  const int64_t bound = HfNumber(config, origin, "max_window_layers", 28, /*least=*/0);
  const bool alternates = config["model_type"] == "qwen2_moe";
  ReadWindows(config, FullLayers(config, origin, kSliding, [&](int64_t layer) {
                return alternates ? layer % 2 == 1 || layer >= bound : layer < bound;
              }));
}

void WriteQwen(json& config) {
  config["use_sliding_window"] = !config["sliding_window"].is_null();
  if (config["model_type"] != "qwen3_moe") WriteWindows(config);
}

void ReadGptOss(json& config, const std::string& origin) {
  config.emplace("sliding_window", 128);
  if (config["rope_parameters"].is_null() && config["rope_scaling"].is_null()) {
    config["rope_scaling"] = {{"rope_type", "yarn"},
                              {"factor", 32},
                              {"truncate", false},
                              {"original_max_position_embeddings", 4096}};
  }
  config.erase("hidden_act");  // Its experts have an activation of their own.
  ReadWindows(config,
              FullLayers(config, origin, kSliding, [](int64_t layer) { return layer % 2 == 1; }));
}

void WriteGptOss(json& config) {
  config.emplace("rope_scaling", json{{"rope_type", "default"}});
  WriteWindows(config);
}

// Their keys for a mixer's, with their defaults.
struct MixerKey {
  const char *theirs, *ours;
  int64_t otherwise;
};

constexpr MixerKey kDeltaNetKeys[] = {{"linear_num_key_heads", "key_heads", 16},
                                      {"linear_num_value_heads", "value_heads", 32},
                                      {"linear_key_head_dim", "key_dim", 128},
                                      {"linear_value_head_dim", "value_dim", 128},
                                      {"linear_conv_kernel_dim", "convolution_width", 4}};
constexpr MixerKey kLatentKeys[] = {{"kv_lora_rank", "kv_rank", 512},
                                    {"qk_rope_head_dim", "rope_dim", 64},
                                    {"v_head_dim", "value_dim", 128}};

json ReadMixer(const char* type, std::span<const MixerKey> keys, const json& config,
               const std::string& origin) {
  json mixer = {{"type", type}};
  for (const auto& [theirs, ours, otherwise] : keys)
    mixer[ours] = HfNumber(config, origin, theirs, otherwise);
  return mixer;
}

void WriteMixer(const char* type, std::span<const MixerKey> keys, json& config) {
  for (const json& mixer : json(config["mixers"])) {
    if (mixer["type"] != type) continue;
    for (const MixerKey& key : keys) config[key.theirs] = mixer[key.ours];
  }
}

// Text has one position where an image has three, so the sections of its RoPE change nothing.
void ReadQwen35(json& config, const std::string& origin) {
  for (const char* section : {"rope_parameters", "rope_scaling"}) {
    if (config[section].is_object()) config[section].erase("mrope_section");
  }
  const int64_t interval = HfNumber(config, origin, "full_attention_interval", 4);
  const json delta_net = ReadMixer("gated_delta_net", kDeltaNetKeys, config, origin);
  for (const bool full : FullLayers(config, origin, kLinear,
                                    [=](int64_t layer) { return (layer + 1) % interval == 0; })) {
    config["mixers"].push_back(full ? json{{"type", "attention"}} : delta_net);
  }
}

void WriteQwen35(json& config) {
  WriteMixer("gated_delta_net", kDeltaNetKeys, config);
  for (const json& mixer : config["mixers"])
    config["layer_types"].push_back(mixer["type"] == "attention" ? kFull : kLinear);
  if (std::count(config["layer_types"].begin(), config["layer_types"].end(), kFull) == 0)
    Reject("it needs a layer of attention");
}

// transformers 5.17 and later save the shape of the full layers' heads in per_layer_config.
std::map<int64_t, json> GemmaHeadsByLayer(const json& config, const std::vector<bool>& full) {
  std::map<int64_t, json> heads;
  const json listed = config.value("per_layer_config", json());
  for (int64_t layer = 0; layer < std::ssize(full); ++layer) {
    heads[layer] = json::object();
    for (const auto& [index, own] : listed.items()) {
      if (std::strtoll(index.c_str(), nullptr, 10) == layer) heads[layer] = own;
    }
    if (!listed.is_null() || !full[layer]) continue;
    heads[layer]["head_dim"] = config.value("global_head_dim", json(512));
    if (config.value("attention_k_eq_v", false))
      heads[layer]["num_key_value_heads"] = config.value("num_global_key_value_heads", json());
  }
  return heads;
}

void ReadGemmaMixers(json& config, const std::string& origin) {
  config.emplace("sliding_window", 512);
  std::vector<bool> full =
      FullLayers(config, origin, kSliding, [](int64_t layer) { return layer % 6 == 5; });
  full.back() = true;
  ReadWindows(config, full);
  json ropes = config["rope_parameters"];
  if (ropes.is_null()) {
    ropes = {
        {kSliding, {{"rope_theta", 1e4}}},
        {kFull,
         {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}, {"rope_theta", 1e6}}}};
  }
  const json rope = ropes.at(kFull), share = rope.value("partial_rotary_factor", json(1));
  config["rope_parameters"] = ropes.value(kSliding, json{{"rope_theta", rope.at("rope_theta")}});
  const std::string type = rope.value("rope_type", "default");
  if (rope.value("factor", 1.0) != 1 ||
      (type != "proportional" && (type != "default" || share != 1))) {
    Reject("{}: the RoPE settings {} are not implemented", origin, rope.dump());
  }
  for (const auto& [layer, heads] : GemmaHeadsByLayer(config, full)) {
    json& mixer = config["mixers"][layer];
    for (const auto& [key, value] : heads.items()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        Reject("{}: per_layer_config sets {}, which is not implemented", origin, key);
      if (!value.is_null() && value != config[key])
        mixer[key == "head_dim" ? key : "kv_heads"] = value;
    }
    if (!full[layer]) continue;
    if (rope.at("rope_theta") != config["rope_parameters"].at("rope_theta"))
      mixer["rope_theta"] = rope["rope_theta"];
    mixer.update(
        {{"turning_share", share}, {"values_from_keys", config.value("attention_k_eq_v", false)}});
  }
}

void ReadGemma(json& config, const std::string& origin) {
  config.emplace("hidden_size_per_layer_input", 256);
  config["embedding_scale"] = std::sqrt(HfNumber(config, origin, "hidden_size", 2304));
  config["shared_width"] = HfNumber(config, origin, "intermediate_size", 9216);
  config["decoder_sparse_step"] = config["enable_moe_block"] == true ? 1 : LayersIn(config) + 1;
  ReadGemmaMixers(config, origin);
}

void WriteGemma(json& config) {
  const json global = config["mixers"].back();
  const auto own_or = [&](const char* ours, const char* theirs) {
    return global.value(ours, 0.0) > 0 ? global[ours] : config[theirs];
  };
  const bool has_experts = config["mlp_only_layers"].empty();
  config.update({{"hidden_size_per_layer_input", 0},
                 {"enable_moe_block", has_experts},
                 {"intermediate_size", config[has_experts ? "shared_width" : "intermediate_size"]},
                 {"attention_k_eq_v", global.value("values_from_keys", false)},
                 {"global_head_dim", own_or("head_dim", "head_dim")},
                 {"num_global_key_value_heads", own_or("kv_heads", "num_key_value_heads")}});
  config["rope_parameters"] = {
      {kSliding, {{"rope_type", "default"}, {"rope_theta", config["rope_theta"]}}},
      {kFull,
       {{"rope_type", "proportional"},
        {"partial_rotary_factor", global.value("turning_share", 1.0)},
        {"rope_theta", own_or("rope_theta", "rope_theta")}}}};
  for (const char* key : {"rope_theta", "rope_scaling", "hidden_act", "shared_width",
                          "embedding_scale", "mlp_only_layers"})
    config.erase(key);
  WriteWindows(config);
}

void ReadDeepSeek(json& config, const std::string& origin) {
  if (HfNumber(config, origin, "num_experts_per_tok", 2) == 1) config["norm_topk_prob"] = false;
}

void ReadLatentAttention(json& config, const std::string& origin) {
  json mixer = ReadMixer("latent_attention", kLatentKeys, config, origin);
  config.emplace("q_lora_rank", 1536);
  mixer["query_rank"] = HfNumber(config, origin, "q_lora_rank", 0);
  config["head_dim"] =
      HfNumber(config, origin, "qk_nope_head_dim", 128) + mixer["rope_dim"].get<int64_t>();
  config["mixers"] = json::array({mixer});
}

void WriteLatentAttention(json& config) {
  const json mixer = config["mixers"][0];
  WriteMixer("latent_attention", kLatentKeys, config);
  config["q_lora_rank"] = mixer.value("query_rank", 0) > 0 ? mixer["query_rank"] : json();
  config["qk_nope_head_dim"] = config["head_dim"].get<int64_t>() - mixer.value("rope_dim", 0);
  config.erase("head_dim");
}

void ReadDeepSeekV2(json& config, const std::string& origin) {
  config.emplace("n_shared_experts", 2);
  config["group_top"] = 1;
  if (config["topk_method"] != "group_limited_greedy") config["n_group"] = config["topk_group"] = 1;
  ReadLatentAttention(config, origin);
}

void WriteDeepSeekV2(json& config) {
  config["topk_method"] = config["n_group"] == 1 ? "greedy" : "group_limited_greedy";
  WriteLatentAttention(config);
  // transformers views the rotary dimensions as complex numbers, which must be aligned.
  for (const char* key : {"kv_lora_rank", "qk_nope_head_dim"}) {
    if (config.value(key, 0) % 2 != 0) Reject("it needs an even {}", key);
  }
}

// Layers past the last predict further tokens, and are left out.
void ReadGlm(json& config, const std::string& /*origin*/) {
  config.emplace("n_shared_experts", 1);
  config.emplace("first_k_dense_replace", 1);
  config.emplace("num_nextn_predict_layers", 1);
  config["group_top"] = 2;
}

void WriteGlm(json& config) {
  if (config["n_routed_experts"] == 1) Reject("it needs two experts");
  config["num_nextn_predict_layers"] = 0;
}

void ReadDeepSeekV3(json& config, const std::string& origin) {
  config.emplace("first_k_dense_replace", 3);
  ReadGlm(config, origin);
  ReadLatentAttention(config, origin);
}

void WriteDeepSeekV3(json& config) {
  WriteGlm(config);
  WriteLatentAttention(config);
}

// Its positions count from one past the padding token's id.
void ReadRoberta(json& config, const std::string& origin) {
  const int64_t first = HfNumber(config, origin, "pad_token_id", 1, /*least=*/0) + 1;
  config["context"] = HfNumber(config, origin, "max_position_embeddings", 512) - first;
  config["first_position"] = first;
}

void WriteRoberta(json& config) {
  const int64_t first = std::max<int64_t>(1, config["first_position"]);
  config["max_position_embeddings"] = config["context"].get<int64_t>() + first;
  config["pad_token_id"] = first - 1;
  for (const char* key : {"context", "first_position"}) config.erase(key);
}

}  // namespace

const HfDialect kQwenDialect = {ReadQwen, WriteQwen};
const HfDialect kQwen35Dialect = {ReadQwen35, WriteQwen35};
const HfDialect kGptOssDialect = {ReadGptOss, WriteGptOss};
const HfDialect kGemmaDialect = {ReadGemma, WriteGemma};
const HfDialect kDeepSeekDialect = {ReadDeepSeek};
const HfDialect kDeepSeekV2Dialect = {ReadDeepSeekV2, WriteDeepSeekV2};
const HfDialect kDeepSeekV3Dialect = {ReadDeepSeekV3, WriteDeepSeekV3};
const HfDialect kGlmDialect = {ReadGlm, WriteGlm};
const HfDialect kRobertaDialect = {ReadRoberta, WriteRoberta};

int64_t HfNumber(const json& config, const std::string& origin, const char* key, int64_t otherwise,
                 int64_t least) {
  const json value = config.value(key, json());
  if (value.is_null()) return otherwise;
  if (value.is_number_integer() && value >= least && value <= int64_t{1} << 31) return value;
  Reject("{}: {} must be a whole number of at least {}, but is {}", origin, key, least,
         value.dump());
}

}  // namespace starmoe
