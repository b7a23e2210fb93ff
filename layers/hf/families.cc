#include "layers/hf/families.h"

namespace starmoe {
namespace {

using Keys = std::vector<HfKey>;

struct Defaults {
  const char *vocab_size, *width, *layers, *heads, *kv_heads, *norm_eps, *rope_theta;
};

Keys DecoderKeys(const Defaults& d, Keys own) {
  own.insert(own.begin(), {{"vocab_size", "vocab_size", d.vocab_size},
                           {"hidden_size", "width", d.width},
                           {"num_hidden_layers", "layers", d.layers},
                           {"num_attention_heads", "heads", d.heads},
                           {"num_key_value_heads", "kv_heads", d.kv_heads},
                           {"head_dim", "head_dim"},
                           {"rms_norm_eps", "norm_eps", d.norm_eps},
                           {"rope_theta", "rope_theta", d.rope_theta},
                           {"tie_word_embeddings", "tie_embeddings", "false"}});
  return own;
}

}  // namespace

const std::vector<HfFamily>& DecoderFamilies() {
  using enum HfFamily::MoeLayers;
  using enum HfFamily::Heads;
  static const HfKey bias = {"attention_bias", "attention_bias", "false", "all"};
  static const HfKey normalized = {"norm_topk_prob", "moe.router.normalize_weights", "false"};
  static const std::vector<HfFamily> families = {
      {"llama",
       "LlamaForCausalLM",
       kNone,
       DecoderKeys({"32000", "4096", "32", "32", "", "1e-6", "1e4"},
                   {{"intermediate_size", "ffn_width", "11008"}, bias}),
       {},
       2048,
       kDivideWidth},
      {"mixtral",
       "MixtralForCausalLM",
       kAll,
       DecoderKeys({"32000", "4096", "32", "32", "8", "1e-5", "1e6"},
                   {{"intermediate_size", "moe.expert_width", "14336"},
                    {"num_local_experts", "moe.experts", "8"},
                    {"num_experts_per_tok", "moe.top_k", "2"}}),
       {{"moe.router.normalize_weights", "true"}},
       131072},
      {"olmoe",
       "OlmoeForCausalLM",
       kAll,
       DecoderKeys({"50304", "2048", "16", "16", "", "1e-5", "1e4"},
                   {{"intermediate_size", "moe.expert_width", "2048"},
                    {"num_experts", "moe.experts", "64"},
                    {"num_experts_per_tok", "moe.top_k", "8"},
                    {"clip_qkv", "clip_qkv"},
                    normalized,
                    bias}),
       {{"qk_norm", "projection"}},
       4096,
       kFillWidth},
      {"qwen3_moe",
       "Qwen3MoeForCausalLM",
       kQwen,
       DecoderKeys({"151936", "2048", "24", "32", "4", "1e-6", "1e4"},
                   {{"intermediate_size", "ffn_width", "6144"},
                    {"moe_intermediate_size", "moe.expert_width", "768"},
                    {"num_experts", "moe.experts", "128"},
                    {"num_experts_per_tok", "moe.top_k", "8"},
                    normalized,
                    bias}),
       {{"qk_norm", "head"}},
       32768},
      {"qwen2_moe",
       "Qwen2MoeForCausalLM",
       kQwen,
       DecoderKeys({"151936", "2048", "24", "16", "16", "1e-6", "1e4"},
                   {{"intermediate_size", "ffn_width", "5632"},
                    {"moe_intermediate_size", "moe.expert_width", "1408"},
                    {"shared_expert_intermediate_size", "moe.shared_width", "5632"},
                    {"num_experts", "moe.experts", "60"},
                    {"num_experts_per_tok", "moe.top_k", "4"},
                    {"qkv_bias", "attention_bias", "true", "qkv"},
                    normalized}),
       {{"moe.shared_gate", "true"}},
       32768,
       kAny,
       /*needs_extras=*/true},
      {"deepseek",
       "",
       kDeepSeek,
       DecoderKeys({"102400", "4096", "30", "32", "32", "1e-6", "1e4"},
                   {{"intermediate_size", "ffn_width", "11008"},
                    {"moe_intermediate_size", "moe.expert_width", "1407"},
                    {"n_routed_experts", "moe.experts"},
                    {"num_experts_per_tok", "moe.top_k"},
                    normalized,
                    bias}),
       {},
       2048},
  };
  return families;
}

const HfTensorNames& DecoderTensorNames() {
  static const std::string layer = "model.layers.{N}.", attention = layer + "self_attn.",
                           mlp = layer + "mlp.", sparse = layer + "block_sparse_moe.";
  const auto qkv = [](const char* kind) {
    return std::vector{attention + "q_proj" + kind, attention + "k_proj" + kind,
                       attention + "v_proj" + kind};
  };
  const auto gate_up = [](const std::string& ffn) {
    return std::vector{ffn + "gate_proj.weight", ffn + "up_proj.weight"};
  };
  static const HfTensorNames names = {
      {"embedding", {"model.embed_tokens.weight"}},
      {"norm", {"model.norm.weight"}},
      {"head", {"lm_head.weight"}},
      {"score", {"score.weight"}},
      {"attention_norm", {layer + "input_layernorm.weight"}},
      {"attention.qkv", qkv(".weight")},
      {"attention.qkv_bias", qkv(".bias")},
      {"attention.query_norm", {attention + "q_norm.weight"}},
      {"attention.key_norm", {attention + "k_norm.weight"}},
      {"attention.out", {attention + "o_proj.weight"}},
      {"attention.out_bias", {attention + "o_proj.bias"}},
      {"ffn_norm", {layer + "post_attention_layernorm.weight"}},
      {"ffn.gate_up", gate_up(mlp)},
      {"ffn.down", {mlp + "down_proj.weight"}},

      {"moe.router.gate", {sparse + "gate.weight"}, "mixtral"},
      {"moe.router.gate", {mlp + "gate.weight"}},
      {"moe.experts.gate_up",
       {sparse + "experts.{E}.w1.weight", sparse + "experts.{E}.w3.weight"},
       "mixtral"},
      {"moe.experts.gate_up", gate_up(mlp + "experts.{E}.")},
      {"moe.experts.gate_up", {mlp + "experts.gate_up_proj"}},
      {"moe.experts.down", {sparse + "experts.{E}.w2.weight"}, "mixtral"},
      {"moe.experts.down", {mlp + "experts.{E}.down_proj.weight"}},
      {"moe.experts.down", {mlp + "experts.down_proj"}},

      {"moe.shared.gate_up", gate_up(mlp + "shared_expert."), "qwen2_moe"},
      {"moe.shared.gate_up", gate_up(mlp + "shared_experts."), "deepseek"},
      {"moe.shared.down", {mlp + "shared_expert.down_proj.weight"}, "qwen2_moe"},
      {"moe.shared.down", {mlp + "shared_experts.down_proj.weight"}, "deepseek"},
      {"moe.shared_gate", {mlp + "shared_expert_gate.weight"}},
  };
  return names;
}

}  // namespace starmoe
