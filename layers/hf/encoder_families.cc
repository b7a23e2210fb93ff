#include "layers/hf/families.h"

namespace starmoe {
namespace {

// Adds a weight and a bias to `plain` for each of the modules.
HfTensorNames WithBiases(const HfTensorNames& modules, HfTensorNames plain) {
  for (const HfTensorName& module : modules) {
    HfTensorName weight = module, bias = module;
    bias.ours += "_bias";
    for (std::string& name : weight.theirs) name += ".weight";
    for (std::string& name : bias.theirs) name += ".bias";
    plain.insert(plain.end(), {weight, bias});
  }
  return plain;
}

std::vector<std::string> QkvNames(const std::string& attention) {
  return {attention + "query", attention + "key", attention + "value"};
}

HfTensorNames BertNames() {
  const std::string layer = "encoder.layer.{N}.";
  return WithBiases({{"embedding_norm", {"embeddings.LayerNorm"}},
                     {"attention.qkv", QkvNames(layer + "attention.self.")},
                     {"attention.out", {layer + "attention.output.dense"}},
                     {"attention_norm", {layer + "attention.output.LayerNorm"}},
                     {"ffn.up", {layer + "intermediate.dense"}},
                     {"ffn.down", {layer + "output.dense"}},
                     {"ffn_norm", {layer + "output.LayerNorm"}},
                     {"pooler", {"pooler.dense"}},
                     {"head", {"classifier"}}},
                    {{"embedding", {"embeddings.word_embeddings.weight"}},
                     {"positions", {"embeddings.position_embeddings.weight"}},
                     {"segments", {"embeddings.token_type_embeddings.weight"}}});
}

// A name has three forms: in transformers' files, in the memory of its version 5, and in timm.
HfTensorNames VitNames() {
  const std::string saved = "encoder.layer.{N}.", v5 = "layers.{N}.", timm = "blocks.{N}.";
  return WithBiases({{"patches", {"embeddings.patch_embeddings.projection"}},
                     {"patches", {"patch_embed.proj"}},
                     {"attention_norm", {saved + "layernorm_before"}},
                     {"attention_norm", {v5 + "layernorm_before"}},
                     {"attention_norm", {timm + "norm1"}},
                     {"attention.qkv", QkvNames(saved + "attention.attention.")},
                     {"attention.qkv",
                      {v5 + "attention.q_proj", v5 + "attention.k_proj", v5 + "attention.v_proj"}},
                     {"attention.qkv", {timm + "attn.qkv"}},
                     {"attention.out", {saved + "attention.output.dense"}},
                     {"attention.out", {v5 + "attention.o_proj"}},
                     {"attention.out", {timm + "attn.proj"}},
                     {"ffn_norm", {saved + "layernorm_after"}},
                     {"ffn_norm", {v5 + "layernorm_after"}},
                     {"ffn_norm", {timm + "norm2"}},
                     {"ffn.up", {saved + "intermediate.dense"}},
                     {"ffn.up", {v5 + "mlp.fc1"}},
                     {"ffn.up", {timm + "mlp.fc1"}},
                     {"ffn.down", {saved + "output.dense"}},
                     {"ffn.down", {v5 + "mlp.fc2"}},
                     {"ffn.down", {timm + "mlp.fc2"}},
                     {"norm", {"layernorm"}},
                     {"norm", {"norm"}},
                     {"head", {"classifier"}},
                     {"head", {"head"}}},
                    {{"class_token", {"embeddings.cls_token"}},
                     {"class_token", {"cls_token"}},
                     {"positions", {"embeddings.position_embeddings"}},
                     {"positions", {"pos_embed"}}});
}

std::vector<HfKey> EncoderKeys(const char* dropout, std::vector<HfKey> own) {
  own.insert(own.begin(), {{"hidden_size", "width", "768"},
                           {"num_hidden_layers", "layers", "12"},
                           {"num_attention_heads", "heads", "12"},
                           {"intermediate_size", "ffn_width", "3072"},
                           {"layer_norm_eps", "norm_eps", "1e-12"},
                           {"hidden_dropout_prob", "dropout", dropout},
                           {"attention_probs_dropout_prob", "attention_dropout", dropout}});
  return own;
}

}  // namespace

const std::vector<HfFamily>& EncoderFamilies() {
  static const HfTensorNames bert = BertNames(), vit = VitNames();
  static const std::vector<HfFamily> families = {
      {.model_type = "bert",
       .keys = EncoderKeys("0.1", {{"vocab_size", "vocab_size", "30522"},
                                   {"max_position_embeddings", "context", "512"},
                                   {"type_vocab_size", "segments", "2"}}),
       .implied = {{"family", "bert"}},
       .tensor_names = &bert,
       .prefix = "bert.",
       .ignored = {"cls.", "classifier.", "qa_outputs.", "embeddings.position_ids"}},
      {.model_type = "vit",
       .keys = EncoderKeys(
           "0", {{"image_size", "image.size", "224"}, {"patch_size", "image.patch", "16"}}),
       .implied = {{"family", "vit"}},
       .tensor_names = &vit,
       .prefix = "vit.",
       .ignored = {"pooler.", "decoder.", "embeddings.mask_token"}},
  };
  return families;
}

}  // namespace starmoe
