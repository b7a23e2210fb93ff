#include "layers/hf/hf_config.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "engine/io/json_file.h"
#include "layers/hf/image_settings.h"

namespace starmoe {
namespace {

using nlohmann::json;
using MoeLayers = HfFamily::MoeLayers;

const std::vector<HfKey> kRopeKeys = {
    {"factor", "rope_scaling.factor"},
    {"low_freq_factor", "rope_scaling.low_turns"},
    {"high_freq_factor", "rope_scaling.high_turns"},
    {"original_max_position_embeddings", "rope_scaling.original_context"},
};

// The only values that are implemented, beside null.
constexpr const char* kImplemented = R"({
  "hidden_act": ["silu", "swish"], "mlp_bias": [false], "is_causal": [true],
  "attention_dropout": [0], "router_jitter_noise": [0], "quantization_config": [],
  "rope_type": ["default", "linear", "llama3"], "partial_rotary_factor": [1],
  "rope_interleaved": [false], "scoring_func": ["softmax"], "topk_method": ["greedy"],
  "routed_scaling_factor": [1]
})";
constexpr const char* kImplementedInEncoders = R"({
  "hidden_act": ["gelu"], "position_embedding_type": ["absolute"], "is_decoder": [false],
  "add_cross_attention": [false], "qkv_bias": [true], "num_channels": [3], "quantization_config": []
})";

class Translation {
 public:
  Translation(json config, std::string origin)
      : config_(std::move(config)), origin_(std::move(origin)), family_(FindFamily()) {}

  HfConfig Run() {
    const bool is_encoder = family_.tensor_names != &DecoderTensorNames();
    Standardize();
    RejectUnimplemented(is_encoder ? kImplementedInEncoders : kImplemented);
    Set("moe.router.type", "linear");
    for (const HfKey& key : family_.keys) Take(key);
    for (const auto& [key, value] : family_.implied) Set(key, value);
    TakeMoeLayers();
    TakeLabels();
    if (is_encoder) {
      TakeImageSettings();
      return {&family_, model_};
    }
    TakeRopeScaling();
    if (config_["pad_token_id"].is_number_unsigned()) Take({"pad_token_id", "padding_token"});
    if (family_.moe_layers == MoeLayers::kDeepSeek) TakeDeepSeekRules();
    const int64_t context = Number("max_position_embeddings", family_.context);
    const std::optional<int64_t> window = SlidingWindow();
    Set("context", Encode(std::min(context, window.value_or(context))));
    return {&family_, model_, window};
  }

 private:
  const HfFamily& FindFamily() const {
    if (!config_.contains("model_type")) Reject("{} has no model_type", origin_);
    std::vector<std::string> known;
    for (const auto* families : {&DecoderFamilies(), &EncoderFamilies()}) {
      for (const HfFamily& family : *families) {
        if (config_["model_type"] == family.model_type) return family;
        known.push_back(family.model_type);
      }
    }
    Reject("{}: model_type is {}, but only these are implemented: {}", origin_,
           config_["model_type"].dump(), absl::StrJoin(known, ", "));
  }

  // Gives each setting one name, at the top level.
  void Standardize() {
    const json rope = config_[config_["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling"];
    for (const auto& [key, value] : rope.items()) {
      if (value.is_structured() || !rope.is_object()) {
        Reject("{}: the RoPE settings {} are not implemented", origin_, rope.dump());
      }
      if (key == "original_max_position_embeddings" && config_.contains(key)) continue;
      config_[key == "type" && !rope.contains("rope_type") ? "rope_type" : key] = value;
    }
    if (!config_.contains("num_experts") && config_.contains("num_local_experts")) {
      config_["num_experts"] = config_["num_local_experts"];
    }
    if (config_.contains("num_experts")) config_["num_local_experts"] = config_["num_experts"];
  }

  void RejectUnimplemented(const char* table) const {
    const json implemented = json::parse(table);
    for (const auto& [key, allowed] : implemented.items()) {
      const json value = config_.value(key, json());
      if (value.is_null() || std::count(allowed.begin(), allowed.end(), value) > 0) continue;
      Reject("{}: {} is {}, which is not implemented{}", origin_, key, value.dump(),
             allowed.empty() ? "" : "; these are: " + allowed.dump());
    }
  }

  // Null for the key heads asks for as many as there are query heads, which is our default.
  void Take(const HfKey& key) {
    json value = config_.value(key.theirs, json());
    const bool follows = key.ours == "kv_heads" && config_.contains(key.theirs);
    if (value.is_null() && !follows && !key.otherwise.empty()) value = json::parse(key.otherwise);
    if (value.is_null()) return;
    if (key.if_true.empty() ? key.ours == "clip_qkv" && value == 0 : !value.is_boolean()) {
      Reject("{}: {} cannot be {}", origin_, key.theirs, value.dump());
    }
    Set(key.ours, key.if_true.empty() ? value.dump() : value == true ? key.if_true : "none");
  }

  void TakeRopeScaling() {
    const json type = config_["rope_type"];
    if (type.is_null() || type == "default") return;
    Set("rope_scaling.type", type.get<std::string>());
    config_.emplace("original_max_position_embeddings",
                    Number("max_position_embeddings", family_.context));
    for (const HfKey& key : std::span(kRopeKeys).first(type == "linear" ? 1 : kRopeKeys.size())) {
      if (config_[key.theirs].is_null()) {
        Reject("{}: rope_type {} needs {}", origin_, type.dump(), key.theirs);
      }
      Take(key);
    }
  }

  bool HasExperts(int64_t layer) const {
    if (family_.moe_layers == MoeLayers::kQwen) {
      const json dense = config_.value("mlp_only_layers", json());
      return std::count(dense.begin(), dense.end(), layer) == 0 &&
             (layer + 1) % Number("decoder_sparse_step", 1) == 0;
    }
    if (family_.moe_layers == MoeLayers::kDeepSeek) {
      return model_.Find("moe.experts") != nullptr && layer % Number("moe_layer_freq", 1) == 0 &&
             layer >= Number("first_k_dense_replace", 0, /*least=*/0);
    }
    return family_.moe_layers == MoeLayers::kAll;
  }

  // "All" is left unsaid, so that it still holds for a recipe with fewer layers.
  void TakeMoeLayers() {
    const int64_t count = Model().layers;
    std::vector<int64_t> layers;
    for (int64_t layer = 0; layer < count; ++layer) {
      if (HasExperts(layer)) layers.push_back(layer);
    }
    if (std::ssize(layers) < count) Set("moe.layers", Encode(layers));
  }

  void TakeDeepSeekRules() {
    const MoeConfig moe = Model().moe;
    if (!moe.layers.empty() && model_.Find("moe.top_k") == nullptr) {
      Reject("{} has no num_experts_per_tok", origin_);
    }
    const int64_t shared = Number("n_shared_experts", 0, /*least=*/0);
    Set("moe.shared_width", Encode(std::min(shared, kMostWidth) * moe.expert_width));
    if (moe.top_k == 1) Set("moe.router.normalize_weights", "false");
  }

  // Any config may list labels, but only these architectures have our head.
  void TakeLabels() {
    const std::string architectures = config_["architectures"].dump();
    if (!absl::StrContains(architectures, "ForSequenceClassification") &&
        !absl::StrContains(architectures, "ForImageClassification")) {
      return;
    }
    RejectUnimplemented(R"({"problem_type": ["regression", "single_label_classification"]})");
    const json named = config_["id2label"];
    const int64_t count = named.empty() ? Number("num_labels", 2, /*least=*/0) : std::ssize(named);
    std::vector<std::string> labels;
    labels.reserve(std::clamp<int64_t>(count, 0, kMostWidth));
    for (int64_t i = 0; i < std::min(count, kMostWidth); ++i) {
      labels.push_back(named.empty() ? fmt::format("LABEL_{}", i)
                                     : named.at(std::to_string(i)).get<std::string>());
    }
    Set("labels", Encode(labels));
  }

  void TakeImageSettings() {
    if (!config_.contains("preprocessor")) return;
    const json keys = ImageKeys(config_["preprocessor"], Model().image.size, origin_);
    Set("image", ParseYaml(keys.dump(), origin_));
  }

  std::optional<int64_t> SlidingWindow() const {
    const bool is_qwen = family_.moe_layers == MoeLayers::kQwen;
    if (is_qwen && config_.value("use_sliding_window", json()) != true) return std::nullopt;
    if (config_.value("sliding_window", is_qwen ? json(4096) : json()).is_null())
      return std::nullopt;
    return Number("sliding_window", 4096);
  }

  int64_t Number(const char* key, int64_t otherwise, int64_t least = 1) const {
    const json value = config_.value(key, json());
    if (value.is_null()) return otherwise;
    if (value.is_number_integer() && value >= least) return value;
    Reject("{}: {} must be a whole number of at least {}, but is {}", origin_, key, least,
           value.dump());
  }

  ModelConfig Model() const {
    ModelConfig model;
    Fields::Read(model_, model, "model");
    return model;
  }

  void Set(const std::string& key, const std::string& text) { Set(key, Encode(text)); }
  void Set(const std::string& key, ConfigNode value) {
    value.origin = origin_;
    Merge(model_, Nest(key, std::move(value)));
  }

  json config_;
  std::string origin_;
  const HfFamily& family_;
  ConfigNode model_;
};

void Put(const HfKey& key, const ConfigNode& model, json& config) {
  const std::string& ours = model.Find(key.ours)->text;
  config[key.theirs] = key.if_true.empty() ? json::parse(ours) : json(ours == key.if_true);
}

}  // namespace

HfConfig TranslateHfConfig(json config, const std::string& origin) {
  return Translation(std::move(config), origin).Run();
}

HfConfig ReadHfConfig(const HfFolder& folder) {
  constexpr const char* kPreprocessor = "preprocessor_config.json";
  const Path main = folder.Get("config.json");
  Path file = main;  // To blame.
  try {
    json config = ReadJsonObject(file);
    if (config.contains("architecture")) {
      config = FromTimmConfig(config, main);
    } else if (config.contains("model_type") && config["model_type"] == "vit") {
      if (folder.Has(kPreprocessor)) {
        config["preprocessor"] = ReadJsonObject(folder.Get(kPreprocessor));
      } else {
        Warn("{} has no {}, so model.image keeps its defaults", folder.name(), kPreprocessor);
      }
      file = folder.name();
    }
    return TranslateHfConfig(std::move(config), main);
  } catch (const json::exception& error) {
    Reject("{}: {}", file.string(), error.what());
  }
}

json WriteHfConfig(const ModelConfig& model, const HfFamily& family) {
  const ConfigNode ours = Fields::Write(model);
  json config = {{"model_type", family.model_type},
                 {"architectures", {family.architecture}},
                 {"hidden_act", "silu"}};
  for (const HfKey& key : family.keys) Put(key, ours, config);
  if (model.attention.clip_qkv == 0) config.erase("clip_qkv");
  if (model.rope_scaling.type != RopeScaling::Type::kNone) {
    json& rope = config["rope_scaling"] = {{"rope_type", ours.Find("rope_scaling.type")->text}};
    const bool is_linear = model.rope_scaling.type == RopeScaling::Type::kLinear;
    for (const HfKey& key : std::span(kRopeKeys).first(is_linear ? 1 : kRopeKeys.size())) {
      Put(key, ours, rope);
    }
  }
  if (family.moe_layers == MoeLayers::kQwen) {
    json& dense = config["mlp_only_layers"] = json::array();
    for (int64_t layer = 0; layer < model.layers; ++layer) {
      if (!model.moe.Has(layer)) dense.push_back(layer);
    }
  }
  return config;
}

}  // namespace starmoe
