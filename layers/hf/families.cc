#include "layers/hf/families.h"

#include "layers/hf/dialects.h"

namespace starmoe {
namespace {

using Keys = std::vector<HfKey>;
using enum HfFamily::MoeLayers;
using enum HfFamily::Heads;
constexpr const char* kNullable = HfKey::kNullable;

struct Defaults {
  const char *vocab_size, *width, *layers, *heads, *kv_heads, *norm_eps, *rope_theta;
  const char *head_dim = "", *tied = "false";
};

Keys DecoderKeys(const Defaults& d, Keys own) {
  own.insert(own.begin(), {{"vocab_size", "vocab_size", d.vocab_size},
                           {"hidden_size", "width", d.width},
                           {"num_hidden_layers", "layers", d.layers},
                           {"num_attention_heads", "heads", d.heads},
                           {"num_key_value_heads", "kv_heads", d.kv_heads, kNullable},
                           {"head_dim", "head_dim", d.head_dim},
                           {"rms_norm_eps", "norm_eps", d.norm_eps},
                           {"rope_theta", "rope_theta", d.rope_theta},
                           {"tie_word_embeddings", "tie_embeddings", d.tied},
                           {"attention_dropout", "attention_dropout"}});
  return own;
}

HfKey DenseWidth(const char* otherwise) { return {"intermediate_size", "ffn_width", otherwise}; }
HfKey Window(const char* otherwise = "") {
  return {"sliding_window", "sliding_window", otherwise, kNullable};
}
HfKey AttentionBias(const char* otherwise = "false", const char* where = "all") {
  return {"attention_bias", "attention_bias", otherwise, where};
}
HfKey TopK(const char* otherwise) { return {"num_experts_per_tok", "moe.top_k", otherwise}; }
HfKey ExpertWidth(const char* otherwise) {
  return {"moe_intermediate_size", "moe.expert_width", otherwise};
}
HfKey Normalized(const char* otherwise = "false") {
  return {"norm_topk_prob", "moe.router.normalize_weights", otherwise};
}
HfKey WeightScale(const char* otherwise) {
  return {"routed_scaling_factor", "moe.router.weight_scale", otherwise};
}
HfKey RopeFraction(const char* otherwise) {
  return {"partial_rotary_factor", "rope_fraction", otherwise};
}

std::vector<HfFamily> DenseFamilies() {
  return {{.model_type = "llama",
           .architecture = "LlamaForCausalLM",
           .keys = DecoderKeys(
               {"32000", "4096", "32", "32", "", "1e-6", "1e4"},
               {DenseWidth("11008"), AttentionBias(), {"mlp_bias", "ffn_bias", "false"}}),
           .context = 2048,
           .heads = kDivideWidth},
          {.model_type = "mistral",
           .architecture = "MistralForCausalLM",
           .keys = DecoderKeys({"32000", "4096", "32", "32", "8", "1e-6", "1e4"},
                               {DenseWidth("14336"), Window("4096")}),
           .context = 131072,
           .implemented = R"({"layer_types": []})"},
          {.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .keys = DecoderKeys({"151936", "4096", "32", "32", "32", "1e-6", "1e4"},
                               {DenseWidth("22016"), Window()}),
           .implied = {{"attention_bias", "qkv"}},
           .dialect = kQwenDialect,
           .context = 32768},
          {.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .keys = DecoderKeys({"151936", "4096", "32", "32", "32", "1e-6", "1e4", "128"},
                               {DenseWidth("22016"), Window(), AttentionBias()}),
           .implied = {{"qk_norm", "head"}},
           .dialect = kQwenDialect,
           .context = 32768}};
}

// These have Llama's blocks, and the top k of a softmax.
std::vector<HfFamily> PlainMoeFamilies() {
  return {{.model_type = "mixtral",
           .architecture = "MixtralForCausalLM",
           .moe_layers = kAll,
           .keys = DecoderKeys({"32000", "4096", "32", "32", "8", "1e-5", "1e6"},
                               {{"intermediate_size", "moe.expert_width", "14336"},
                                {"num_local_experts", "moe.experts", "8"},
                                TopK("2"),
                                Window(),
                                {"router_jitter_noise", "moe.router.jitter"}}),
           .implied = {{"moe.router.normalize_weights", "true"}},
           .context = 131072,
           .tensor_names = MixtralNames()},
          {.model_type = "olmoe",
           .architecture = "OlmoeForCausalLM",
           .moe_layers = kAll,
           .keys = DecoderKeys({"50304", "2048", "16", "16", "", "1e-5", "1e4"},
                               {{"intermediate_size", "moe.expert_width", "2048"},
                                {"num_experts", "moe.experts", "64"},
                                TopK("8"),
                                {"clip_qkv", "clip_qkv", "", kNullable},
                                Normalized(),
                                AttentionBias()}),
           .implied = {{"qk_norm", "projection"}},
           .context = 4096,
           .heads = kFillWidth},
          {.model_type = "qwen3_moe",
           .architecture = "Qwen3MoeForCausalLM",
           .moe_layers = kQwen,
           .keys = DecoderKeys({"151936", "2048", "24", "32", "4", "1e-6", "1e4"},
                               {DenseWidth("6144"),
                                ExpertWidth("768"),
                                {"num_experts", "moe.experts", "128"},
                                TopK("8"),
                                Normalized(),
                                AttentionBias(),
                                Window()}),
           .implied = {{"qk_norm", "head"}},
           .dialect = kQwenDialect,
           .context = 32768},
          {.model_type = "qwen2_moe",
           .architecture = "Qwen2MoeForCausalLM",
           .moe_layers = kQwen,
           .keys = DecoderKeys({"151936", "2048", "24", "16", "16", "1e-6", "1e4"},
                               {DenseWidth("5632"),
                                ExpertWidth("1408"),
                                {"shared_expert_intermediate_size", "moe.shared_width", "5632"},
                                {"num_experts", "moe.experts", "60"},
                                TopK("4"),
                                {"qkv_bias", "attention_bias", "true", "qkv"},
                                Normalized(),
                                Window()}),
           .implied = {{"moe.shared_gate", "true"}},
           .dialect = kQwenDialect,
           .context = 32768,
           .needs_qkv_bias = true},
          {.model_type = "granitemoe",
           .architecture = "GraniteMoeForCausalLM",
           .moe_layers = kAll,
           .keys = DecoderKeys({"32000", "4096", "32", "32", "", "1e-6", "1e4"},
                               {{"intermediate_size", "moe.expert_width", "11008"},
                                {"num_local_experts", "moe.experts", "8"},
                                TopK("2"),
                                AttentionBias(),
                                {"embedding_multiplier", "embedding_scale"},
                                {"attention_multiplier", "attention_scale", "1"},
                                {"residual_multiplier", "residual_scale"},
                                {"logits_scaling", "logit_divisor"}}),
           .implied = {{"moe.router.normalize_weights", "true"}},
           .context = 2048,
           .tensor_names = GraniteNames()}};
}

// These start with dense layers, and count their shared experts.
std::vector<HfFamily> DeepSeekFamilies() {
  const auto experts = [](const char* otherwise) {
    return HfKey{"n_routed_experts", "moe.experts", otherwise};
  };
  const auto grouped = [](Keys keys, const char* groups, const char* top_groups) {
    keys.insert(keys.end(), {{"n_group", "moe.router.groups", groups},
                             {"topk_group", "moe.router.top_groups", top_groups}});
    return keys;
  };
  const std::vector<std::pair<std::string, std::string>> sigmoids = {
      {"moe.router.score", "sigmoid"}, {"moe.router.fixed_bias", "true"}};
  return {
      {.model_type = "deepseek",
       .moe_layers = kDeepSeek,
       .keys = DecoderKeys({"102400", "4096", "30", "32", "32", "1e-6", "1e4"},
                           {DenseWidth("11008"), ExpertWidth("1407"), experts(""), TopK(""),
                            Normalized(), AttentionBias()}),
       .dialect = kDeepSeekDialect,
       .context = 2048,
       .tensor_names = DeepSeekNames()},
      {.model_type = "deepseek_v2",
       .architecture = "DeepseekV2ForCausalLM",
       .moe_layers = kDeepSeek,
       .keys = DecoderKeys({"102400", "4096", "32", "32", "", "1e-6", "1e4"},
                           grouped({DenseWidth("11008"), ExpertWidth("1407"), experts("64"),
                                    TopK(""), WeightScale("1")},
                                   "1", "1")),
       .implied = {{"rope_adjacent", "true"}},
       .dialect = kDeepSeekV2Dialect,
       .context = 2048,
       .heads = kDivideWidth,
       // transformers ignores norm_topk_prob, and DeepSeek's own code does not.
       .implemented =
           R"({"attention_bias": [false], "norm_topk_prob": [false], "moe_layer_freq": [1],
                          "topk_method": ["greedy", "group_limited_greedy"]})",
       .tensor_names = DeepSeekNames()},
      {.model_type = "deepseek_v3",
       .architecture = "DeepseekV3ForCausalLM",
       .moe_layers = kDeepSeek,
       .keys = DecoderKeys({"129280", "7168", "61", "128", "128", "1e-6", "1e4"},
                           grouped({DenseWidth("18432"),
                                    ExpertWidth("2048"),
                                    experts("256"),
                                    TopK("8"),
                                    Normalized("true"),
                                    WeightScale("2.5"),
                                    {"rope_interleave", "rope_adjacent", "true"}},
                                   "8", "4")),
       .implied = sigmoids,
       .dialect = kDeepSeekV3Dialect,
       .context = 4096,
       .implemented =
           R"({"attention_bias": [false], "moe_layer_freq": [1], "scoring_func": ["sigmoid"],
                          "topk_method": ["noaux_tc"]})",
       .tensor_names = DeepSeekNames()},
      {.model_type = "glm4_moe",
       .architecture = "Glm4MoeForCausalLM",
       .moe_layers = kDeepSeek,
       .keys = DecoderKeys({"151552", "4096", "46", "96", "8", "1e-5", "1e4"},
                           grouped({DenseWidth("10944"),
                                    ExpertWidth("1408"),
                                    experts("128"),
                                    TopK("8"),
                                    Normalized("true"),
                                    WeightScale("1"),
                                    AttentionBias("false", "qkv"),
                                    {"use_qk_norm", "qk_norm", "false", "head"},
                                    RopeFraction("0.5")},
                                   "1", "1")),
       .implied = sigmoids,
       .dialect = kGlmDialect,
       .context = 131072,
       .implemented =
           R"({"moe_layer_freq": [1], "scoring_func": ["sigmoid"], "topk_method": ["noaux_tc"]})",
       .tensor_names = DeepSeekNames()}};
}

// These have layers of two kinds. The last two may also be the text part of a multimodal model.
std::vector<HfFamily> HybridFamilies() {
  return {{.model_type = "gpt_oss",
           .architecture = "GptOssForCausalLM",
           .moe_layers = kAll,
           .keys = DecoderKeys({"201088", "2880", "36", "64", "8", "1e-5", "150000", "64"},
                               {{"intermediate_size", "moe.expert_width", "2880"},
                                {"num_local_experts", "moe.experts", "128"},
                                TopK("4"),
                                AttentionBias("true"),
                                Window(),
                                {"swiglu_limit", "activation_limit"}}),
           .implied = {{"attention_sinks", "true"},
                       {"activation", "clamped_silu"},
                       {"ffn_bias", "true"},
                       {"moe.router.normalize_weights", "true"},
                       {"moe.router.logit_bias", "true"}},
           .dialect = kGptOssDialect,
           .context = 131072,
           .implemented = R"({"swiglu_alpha": [1.702]})",
           .tensor_names = GptOssNames()},
          {.model_type = "gemma4_text",
           .architecture = "Gemma4ForCausalLM",
           .moe_layers = kQwen,
           .keys = DecoderKeys({"262144", "2304", "30", "8", "4", "1e-6", "1e4", "256", "true"},
                               {DenseWidth("9216"),
                                ExpertWidth(""),
                                {"shared_width", "moe.shared_width"},
                                {"num_experts", "moe.experts"},
                                {"top_k_experts", "moe.top_k"},
                                AttentionBias(),
                                Window(),
                                {"embedding_scale", "embedding_scale"},
                                {"final_logit_softcapping", "logit_cap", "", kNullable}}),
           .implied = {{"qk_norm", "head"},
                       {"value_norm", "true"},
                       {"attention_scale", "1"},
                       {"activation", "gelu_tanh"},
                       {"post_norms", "true"},
                       {"layer_scales", "true"},
                       {"moe.separate_norms", "true"},
                       {"moe.router.normalize_weights", "true"},
                       {"moe.router.input_scale", "true"},
                       {"moe.router.expert_scale", "true"}},
           .dialect = kGemmaDialect,
           .context = 131072,
           .implemented =
               R"({"hidden_activation": ["gelu_pytorch_tanh"], "hidden_size_per_layer_input": [0],
                          "num_kv_shared_layers": [0], "use_bidirectional_attention": ["vision"], "rope_type": ["default"]})",
           .tensor_names = GemmaNames(),
           .ignored = {"model.vision_tower.", "model.embed_vision.", "model.audio_tower.",
                       "model.embed_audio."}},
          {.model_type = "qwen3_5_moe_text",
           .architecture = "Qwen3_5MoeForCausalLM",
           .moe_layers = kAll,
           .keys = DecoderKeys({"248320", "2048", "40", "16", "2", "1e-6", "1e4", "256"},
                               {ExpertWidth("512"),
                                {"shared_expert_intermediate_size", "moe.shared_width", "512"},
                                {"num_experts", "moe.experts", "256"},
                                TopK("8"),
                                AttentionBias(),
                                RopeFraction("0.25")}),
           .implied = {{"qk_norm", "head"},
                       {"attention_gate", "true"},
                       {"moe.shared_gate", "true"},
                       {"moe.router.normalize_weights", "true"}},
           .dialect = kQwen35Dialect,
           .context = 32768,
           .implemented = R"({"attn_output_gate": [true], "mlp_only_layers": [[]]})",
           .tensor_names = Qwen35Names(),
           .ignored = {"model.visual.", "mtp."}}};
}

}  // namespace

const std::vector<HfFamily>& DecoderFamilies() {
  static const std::vector<HfFamily> families = [] {
    std::vector<HfFamily> all;
    for (const auto& group :
         {DenseFamilies(), PlainMoeFamilies(), DeepSeekFamilies(), HybridFamilies()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    for (HfFamily& family : all)
      family.tensor_names = DecoderTensorNames(std::move(family.tensor_names));
    return all;
  }();
  return families;
}

}  // namespace starmoe
