// The names of the decoder families' tensors.

#include "layers/hf/families.h"

namespace starmoe {
namespace {

std::string InLayer(const std::string& name) { return "model.layers.{N}." + name; }

// A tensor of ours that is the `.weight` of these modules of a layer.
HfTensorName Weights(const char* ours, std::vector<std::string> modules,
                     HfLayout layout = HfLayout::kSame) {
  for (std::string& name : modules) name = InLayer(name).append(".weight");
  return {ours, modules, layout};
}

HfTensorName Biases(const char* ours, std::vector<std::string> modules) {
  for (std::string& name : modules) name = InLayer(name).append(".bias");
  return {ours, modules};
}

HfTensorName Bare(const char* ours, const char* theirs, HfLayout layout = HfLayout::kSame) {
  return {ours, {InLayer(theirs)}, layout};
}

std::vector<std::string> GateUp(const std::string& ffn) {
  return {ffn + ".gate_proj", ffn + ".up_proj"};
}

}  // namespace

HfTensorNames DecoderTensorNames(HfTensorNames own) {
  const std::vector<std::string> qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  own.insert(own.end(), {{"embedding", {"model.embed_tokens.weight"}},
                         {"norm", {"model.norm.weight"}},
                         {"head", {"lm_head.weight"}},
                         {"score", {"score.weight"}},
                         Weights("attention_norm", {"input_layernorm"}),
                         Weights("attention.qkv", qkv),
                         Biases("attention.qkv_bias", qkv),
                         Weights("attention.query_norm", {"self_attn.q_norm"}),
                         Weights("attention.key_norm", {"self_attn.k_norm"}),
                         Weights("attention.out", {"self_attn.o_proj"}),
                         Biases("attention.out_bias", {"self_attn.o_proj"}),
                         Weights("ffn_norm", {"post_attention_layernorm"}),
                         Weights("ffn.gate_up", GateUp("mlp")),
                         Biases("ffn.gate_up_bias", GateUp("mlp")),
                         Weights("ffn.down", {"mlp.down_proj"}),
                         Biases("ffn.down_bias", {"mlp.down_proj"}),
                         Weights("moe.router.gate", {"mlp.gate"}),
                         Weights("moe.experts.gate_up", GateUp("mlp.experts.{E}")),
                         Bare("moe.experts.gate_up", "mlp.experts.gate_up_proj"),
                         Weights("moe.experts.down", {"mlp.experts.{E}.down_proj"}),
                         Bare("moe.experts.down", "mlp.experts.down_proj"),
                         Weights("moe.shared.gate_up", GateUp("mlp.shared_expert")),
                         Weights("moe.shared.down", {"mlp.shared_expert.down_proj"}),
                         Weights("moe.shared_gate", {"mlp.shared_expert_gate"})});
  return own;
}

HfTensorNames MixtralNames() {
  const std::string expert = "block_sparse_moe.experts.{E}.";
  return {Weights("moe.router.gate", {"block_sparse_moe.gate"}),
          Weights("moe.experts.gate_up", {expert + "w1", expert + "w3"}),
          Weights("moe.experts.down", {expert + "w2"})};
}

// The second of each is what transformers 5 holds in memory, and may save.
HfTensorNames GraniteNames() {
  return {Weights("moe.router.gate", {"block_sparse_moe.router.layer"}),
          Weights("moe.router.gate", {"block_sparse_moe.router"}),
          Weights("moe.experts.gate_up", {"block_sparse_moe.input_linear"}),
          Bare("moe.experts.gate_up", "block_sparse_moe.experts.gate_up_proj"),
          Weights("moe.experts.down", {"block_sparse_moe.output_linear"}),
          Bare("moe.experts.down", "block_sparse_moe.experts.down_proj")};
}

HfTensorNames DeepSeekNames() {
  return {Weights("latent_attention_norm", {"input_layernorm"}),
          Weights("latent_attention.query", {"self_attn.q_proj"}),
          Weights("latent_attention.query_down", {"self_attn.q_a_proj"}),
          Weights("latent_attention.query_norm", {"self_attn.q_a_layernorm"}),
          Weights("latent_attention.query_up", {"self_attn.q_b_proj"}),
          Weights("latent_attention.kv_down", {"self_attn.kv_a_proj_with_mqa"}),
          Weights("latent_attention.kv_norm", {"self_attn.kv_a_layernorm"}),
          Weights("latent_attention.kv_up", {"self_attn.kv_b_proj"}),
          Weights("latent_attention.out", {"self_attn.o_proj"}),
          Bare("moe.router.bias", "mlp.gate.e_score_correction_bias"),
          Weights("moe.shared.gate_up", GateUp("mlp.shared_experts")),
          Weights("moe.shared.down", {"mlp.shared_experts.down_proj"})};
}

// The experts' matrices are stored transposed, except as MXFP4 blocks.
HfTensorNames GptOssNames() {
  using enum HfLayout;
  return {Bare("attention.sinks", "self_attn.sinks"),
          Weights("moe.router.gate", {"mlp.router"}),
          Biases("moe.router.logit_bias", {"mlp.router"}),
          Bare("moe.experts.gate_up", "mlp.experts.gate_up_proj", kAlternatingTransposed),
          Bare("moe.experts.gate_up", "mlp.experts.gate_up_proj_blocks", kAlternating),
          Bare("moe.experts.gate_up_bias", "mlp.experts.gate_up_proj_bias", kAlternating),
          Bare("moe.experts.down", "mlp.experts.down_proj", kTransposed),
          Bare("moe.experts.down", "mlp.experts.down_proj_blocks"),
          Bare("moe.experts.down_bias", "mlp.experts.down_proj_bias")};
}

// The dense network that runs beside Gemma's experts is our shared expert.
HfTensorNames GemmaNames() {
  return {Weights("attention.qk", {"self_attn.q_proj", "self_attn.k_proj"}),
          Biases("attention.qk_bias", {"self_attn.q_proj", "self_attn.k_proj"}),
          Weights("attention_post_norm", {"post_attention_layernorm"}),
          Weights("ffn_norm", {"pre_feedforward_layernorm"}),
          Weights("ffn_post_norm", {"post_feedforward_layernorm"}),
          Bare("scale", "layer_scalar"),
          Weights("moe.router.gate", {"router.proj"}),
          Bare("moe.router.input_scale", "router.scale"),
          Bare("moe.router.expert_scale", "router.per_expert_scale"),
          Weights("moe.experts_norm", {"pre_feedforward_layernorm_2"}),
          Bare("moe.experts.gate_up", "experts.gate_up_proj"),
          Bare("moe.experts.down", "experts.down_proj"),
          Weights("moe.experts_post_norm", {"post_feedforward_layernorm_2"}),
          Weights("moe.shared_norm", {"pre_feedforward_layernorm"}),
          Weights("moe.shared.gate_up", GateUp("mlp")),
          Weights("moe.shared.down", {"mlp.down_proj"}),
          Weights("moe.shared_post_norm", {"post_feedforward_layernorm_1"})};
}

HfTensorNames Qwen35Names() {
  using enum HfLayout;
  return {{"norm", {"model.norm.weight"}, kLessOne},
          Weights("attention_norm", {"input_layernorm"}, kLessOne),
          Weights("attention.query_norm", {"self_attn.q_norm"}, kLessOne),
          Weights("attention.key_norm", {"self_attn.k_norm"}, kLessOne),
          Weights("ffn_norm", {"post_attention_layernorm"}, kLessOne),
          Weights("gated_delta_net_norm", {"input_layernorm"}, kLessOne),
          Weights("gated_delta_net.qkv", {"linear_attn.in_proj_qkv"}),
          Weights("gated_delta_net.gate", {"linear_attn.in_proj_z"}),
          Weights("gated_delta_net.rate_decay", {"linear_attn.in_proj_b", "linear_attn.in_proj_a"}),
          Weights("gated_delta_net.convolution", {"linear_attn.conv1d"}, kDepthwise),
          Bare("gated_delta_net.decay_log_scale", "linear_attn.A_log"),
          Bare("gated_delta_net.decay_bias", "linear_attn.dt_bias"),
          Weights("gated_delta_net.norm", {"linear_attn.norm"}),
          Weights("gated_delta_net.out", {"linear_attn.out_proj"})};
}

}  // namespace starmoe
