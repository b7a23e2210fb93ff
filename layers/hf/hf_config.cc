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
#include "layers/hf/dialects.h"
#include "layers/hf/image_settings.h"

namespace starmoe {
namespace {

using nlohmann::json;
using MoeLayers = HfFamily::MoeLayers;

// The keys of one type of RoPE scaling. Those without a default are required.
std::vector<HfKey> RopeKeys(const std::string& type) {
  const HfKey factor = {"factor", "rope_scaling.factor"},
              context = {"original_max_position_embeddings", "rope_scaling.original_context"};
  if (type == "linear") return {factor};
  if (type == "llama3") {
    return {factor,
            context,
            {"low_freq_factor", "rope_scaling.low_turns"},
            {"high_freq_factor", "rope_scaling.high_turns"}};
  }
  std::vector<HfKey> yarn = {factor,
                             context,
                             {"beta_fast", "rope_scaling.beta_fast", "32"},
                             {"beta_slow", "rope_scaling.beta_slow", "1"},
                             {"truncate", "rope_scaling.truncate", "true"}};
  for (const std::string key : {"attention_factor", "mscale", "mscale_all_dim"}) {
    yarn.push_back({key, "rope_scaling." + key, "0", HfKey::kNullable});
  }
  return yarn;
}

// The only values that are implemented, beside null, unless a family maps the key or has its own.
constexpr const char* kImplemented = R"({
  "hidden_act": ["silu", "swish"], "mlp_bias": [false], "is_causal": [true],
  "rope_type": ["default", "linear", "llama3", "yarn"], "partial_rotary_factor": [1],
  "rope_interleaved": [false], "scoring_func": ["softmax"], "topk_method": ["greedy"],
  "routed_scaling_factor": [1]
})";
constexpr const char* kImplementedInEncoders = R"({
  "hidden_act": ["gelu"], "activation": ["gelu"], "position_embedding_type": ["absolute"], "is_decoder": [false],
  "add_cross_attention": [false], "qkv_bias": [true], "num_channels": [3], "quantization_config": []
})";

// Gives the settings of a multimodal model's text part, with those that hold for the whole.
json TextPartOf(json config) {
  if (!config.contains("model_type") || !config["text_config"].is_object()) return config;
  json text = config["text_config"];
  text.emplace("model_type", config["model_type"].get<std::string>() + "_text");
  for (const char* key :
       {"tie_word_embeddings", "quantization_config", "architectures", "id2label"}) {
    if (config.contains(key)) text[key] = config[key];
  }
  return text;
}

class Translation {
 public:
  Translation(json config, std::string origin)
      : config_(TextPartOf(std::move(config))), origin_(std::move(origin)), family_(FindFamily()) {}

  HfConfig Run() {
    ReadDialect();
    Standardize();
    RejectUnimplemented();
    Set("moe.router.type", "linear");
    for (const HfKey& key : family_.keys) Take(key);
    for (const auto& [key, value] : family_.implied) Set(key, value);
    TakeMixers();
    TakeMoeLayers();
    TakeLabels();
    if (family_.is_encoder()) {
      TakeImageSettings();
      return {&family_, model_, family_.ignored};
    }
    TakeRopeScaling();
    if (config_["pad_token_id"].is_number_unsigned()) Take({"pad_token_id", "padding_token"});
    if (family_.moe_layers == MoeLayers::kDeepSeek) TakeDeepSeekRules();
    Set("context", Encode(Number("max_position_embeddings", family_.context)));
    HfConfig result{&family_, model_, family_.ignored};
    const int64_t layers = Number("num_hidden_layers", 1),
                  extra = Number("num_nextn_predict_layers", 0, /*least=*/0);
    for (int64_t i = 0; i < std::min(extra, layers); ++i)
      result.ignored.push_back(fmt::format("model.layers.{}.", layers + i));
    TakeQuantization(result);
    return result;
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

  // A dialect may count on the number of layers.
  void ReadDialect() {
    for (const char* own : {"mixers", "group_top"}) config_.erase(own);
    if (family_.dialect.read == nullptr) return;
    const HfKey& key = *std::ranges::find(family_.keys, "layers", &HfKey::ours);
    config_[key.theirs] = Number(key.theirs.c_str(), std::stoi(key.otherwise));
    if (config_[key.theirs] > ModelConfig::kMostLayers)
      Reject("{}: {} must be at most {}", origin_, key.theirs, ModelConfig::kMostLayers);
    family_.dialect.read(config_, origin_);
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

  void RejectUnimplemented() const {
    json implemented = json::parse(family_.is_encoder() ? kImplementedInEncoders : kImplemented);
    for (const HfKey& key : family_.keys) implemented.erase(key.theirs);
    implemented.update(json::parse(family_.implemented));
    RejectAllBut(implemented);
  }

  void RejectAllBut(const json& implemented) const {
    for (const auto& [key, allowed] : implemented.items()) {
      const json value = config_.value(key, json());
      if (value.is_null() || std::count(allowed.begin(), allowed.end(), value) > 0) continue;
      Reject("{}: {} is {}, which is not implemented{}", origin_, key, value.dump(),
             allowed.empty() ? "" : "; these are: " + allowed.dump());
    }
  }

  void Take(const HfKey& key) {
    json value = config_.value(key.theirs, json());
    const bool is_nullable = key.form == HfKey::kNullable,
               is_flag = !is_nullable && !key.form.empty();
    const bool means_null = is_nullable && config_.contains(key.theirs);
    if (value.is_null() && !means_null && !key.otherwise.empty())
      value = json::parse(key.otherwise);
    if (value.is_null()) return;
    // Our 0 would mean that there is no such bound or factor.
    const bool is_lost =
        value == 0 && key.otherwise != "0" && (is_nullable || key.ours == "attention_scale");
    if (is_flag ? !value.is_boolean() : is_lost)
      Reject("{}: {} cannot be {}", origin_, key.theirs, value.dump());
    Set(key.ours, !is_flag ? value.dump() : value == true ? key.form : "none");
  }

  // Our list repeats, so it need only be as long as its pattern.
  void TakeMixers() {
    json mixers = config_["mixers"];
    if (mixers.is_null()) return;
    auto period = mixers.begin() + 1;
    while (!std::equal(period, mixers.end(), mixers.begin())) ++period;
    mixers.erase(period, mixers.end());
    Set("mixers", ParseYaml(json{{"mixers", mixers}}.dump(), origin_).children[0]);
  }

  void TakeRopeScaling() {
    const json type = config_["rope_type"];
    if (type.is_null() || type == "default") return;
    Set("rope_scaling.type", type.get<std::string>());
    config_.emplace("original_max_position_embeddings",
                    Number("max_position_embeddings", family_.context));
    if (type != "yarn") RejectAllBut({{"mscale_all_dim", {0}}});
    for (const HfKey& key : RopeKeys(type)) {
      if (key.otherwise.empty() && config_[key.theirs].is_null()) {
        Reject("{}: rope_type {} needs {}", origin_, type.dump(), key.theirs);
      }
      Take(key);
    }
  }

  // The files say which tensors are quantized.
  void TakeQuantization(HfConfig& result) {
    const json settings = config_["quantization_config"];
    if (settings.is_null()) return;
    const json method = settings.value("quant_method", json()),
               block = settings.value("weight_block_size", json());
    if (method == "mxfp4") return;
    if (method != "fp8" || settings.value("fmt", "e4m3") != "e4m3" || !block.is_array() ||
        block.size() != 2 || block[0] < 1 || block[1] < 1) {
      Reject(
          "{}: quantization_config has the quant_method {}, but only fp8 in blocks of e4m3, and "
          "mxfp4, can be decoded",
          origin_, method.dump());
    }
    result.fp8_block = block;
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
    if (moe.router->AsSoftmaxTopK().variations.Find("groups") != nullptr)
      Take({"group_top", "moe.router.group_top"});
  }

  // Any config may list labels, but only these architectures have our head.
  void TakeLabels() {
    const std::string architectures = config_["architectures"].dump();
    if (!absl::StrContains(architectures, "ForSequenceClassification") &&
        !absl::StrContains(architectures, "ForImageClassification")) {
      return;
    }
    RejectAllBut(json::parse(R"({"problem_type": ["regression", "single_label_classification"]})"));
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

  int64_t Number(const char* key, int64_t otherwise, int64_t least = 1) const {
    return HfNumber(config_, origin_, key, otherwise, least);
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
  const ConfigNode* ours = model.Find(key.ours);
  if (ours == nullptr) return;  // It is a key of another family of ours.
  if (!key.form.empty() && key.form != HfKey::kNullable) {
    config[key.theirs] = ours->text == key.form;
    return;
  }
  const json value = json::parse(ours->text);
  config[key.theirs] = key.form == HfKey::kNullable && value == 0 ? json() : value;
}

// Each layer's section, as dialects take it.
json MixersOf(const ModelConfig& model) {
  json mixers;
  for (const LayerSpec& spec : model.LayerSpecs()) {
    json& mixer = mixers.emplace_back();
    for (const ConfigNode& key : Fields::Write(spec.mixer).children)
      mixer[key.key] = key.is_string ? json(key.text) : json::parse(key.text);
  }
  return mixers;
}

void WriteMoeLayers(const ModelConfig& model, MoeLayers rule, json& config) {
  const MoeConfig& moe = model.moe;
  if (rule == MoeLayers::kDeepSeek) {
    config["first_k_dense_replace"] = model.layers - std::ssize(moe.layers);
    config["n_shared_experts"] = moe.shared_width / moe.expert_width;
  } else if (rule == MoeLayers::kQwen) {
    json& dense = config["mlp_only_layers"] = json::array();
    for (int64_t layer = 0; layer < model.layers; ++layer) {
      if (!moe.Has(layer)) dense.push_back(layer);
    }
  }
}

void WriteEncoderHead(const ModelConfig& model, const HfFamily& family, json& config) {
  config["hidden_act"] = "gelu";
  if (model.ReadsImages()) config["preprocessor"] = PreprocessorOf(model.image);
  if (model.labels.empty())
    config["architectures"][0] =
        family.architecture.substr(0, family.architecture.find("For")) + "Model";
  if (model.IsRegression()) config["problem_type"] = "regression";
  for (size_t i = 0; i < model.labels.size(); ++i) {
    config["id2label"][std::to_string(i)] = model.labels[i];
    config["label2id"][model.labels[i]] = i;
  }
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
  if (family.is_encoder()) WriteEncoderHead(model, family, config);
  if (model.rope.scaling.type != RopeScaling::Type::kNone) {
    const std::string& type = ours.Find("rope_scaling.type")->text;
    json& rope = config["rope_scaling"] = {{"rope_type", type}};
    for (const HfKey& key : RopeKeys(type)) Put(key, ours, rope);
    std::erase_if(rope.get_ref<json::object_t&>(),
                  [](const auto& entry) { return entry.second.is_null(); });
  }
  WriteMoeLayers(model, family.moe_layers, config);
  config["mixers"] = MixersOf(model);
  if (family.dialect.write != nullptr) family.dialect.write(config);
  config.erase("mixers");
  return config;
}

}  // namespace starmoe
