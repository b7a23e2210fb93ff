#include "layers/hf/dialects.h"
#include "layers/hf/families.h"

namespace starmoe {
namespace {

// Adds a weight and a bias to `plain` for each of the modules.
HfTensorNames WithBiases(const HfTensorNames& modules, HfTensorNames plain) {
  for (const HfTensorName& module : modules) {
    HfTensorName weight = module, bias = module;
    bias.ours += "_bias";
    bias.layout = HfLayout::kSame;
    for (std::string& name : weight.theirs) name += ".weight";
    for (std::string& name : bias.theirs) name += ".bias";
    plain.insert(plain.end(), {weight, bias});
  }
  return plain;
}

std::vector<std::string> QkvNames(const std::string& attention) {
  return {attention + "query", attention + "key", attention + "value"};
}

HfTensorNames BertNames(const char* pooler, const char* head) {
  const std::string layer = "encoder.layer.{N}.";
  return WithBiases({{"embedding_norm", {"embeddings.LayerNorm"}},
                     {"attention.qkv", QkvNames(layer + "attention.self.")},
                     {"attention.out", {layer + "attention.output.dense"}},
                     {"attention_norm", {layer + "attention.output.LayerNorm"}},
                     {"ffn.up", {layer + "intermediate.dense"}},
                     {"ffn.down", {layer + "output.dense"}},
                     {"ffn_norm", {layer + "output.LayerNorm"}},
                     {"pooler", {pooler}},
                     {"head", {head}}},
                    {{"embedding", {"embeddings.word_embeddings.weight"}},
                     {"positions", {"embeddings.position_embeddings.weight"}},
                     {"segments", {"embeddings.token_type_embeddings.weight"}}});
}

HfTensorNames DistilBertNames() {
  const std::string layer = "transformer.layer.{N}.", attention = layer + "attention.";
  return WithBiases(
      {{"embedding_norm", {"embeddings.LayerNorm"}},
       {"attention.qkv", {attention + "q_lin", attention + "k_lin", attention + "v_lin"}},
       {"attention.out", {attention + "out_lin"}},
       {"attention_norm", {layer + "sa_layer_norm"}},
       {"ffn.up", {layer + "ffn.lin1"}},
       {"ffn.down", {layer + "ffn.lin2"}},
       {"ffn_norm", {layer + "output_layer_norm"}},
       {"pooler", {"pre_classifier"}},
       {"head", {"classifier"}}},
      {{"embedding", {"embeddings.word_embeddings.weight"}},
       {"positions", {"embeddings.position_embeddings.weight"}}});
}

// A name has three forms: in transformers' files, in the memory of its version 5, and in timm.
HfTensorNames VitNames() {
  const std::string saved = "encoder.layer.{N}.", v5 = "layers.{N}.", timm = "blocks.{N}.";
  return WithBiases({{"patches", {"embeddings.patch_embeddings.projection"}, HfLayout::kPatches},
                     {"patches", {"patch_embed.proj"}, HfLayout::kPatches},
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
                    {{"class_token", {"embeddings.cls_token"}, HfLayout::kBatched},
                     {"class_token", {"cls_token"}, HfLayout::kBatched},
                     {"positions", {"embeddings.position_embeddings"}, HfLayout::kBatched},
                     {"positions", {"pos_embed"}, HfLayout::kBatched}});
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
  static const std::vector<HfFamily> families = {
      {.model_type = "bert",
       .architecture = "BertForSequenceClassification",
       .keys = EncoderKeys("0.1", {{"vocab_size", "vocab_size", "30522"},
                                   {"max_position_embeddings", "context", "512"},
                                   {"type_vocab_size", "segments", "2"}}),
       .implied = {{"family", "bert"}},
       .tensor_names = BertNames("pooler.dense", "classifier"),
       .prefix = "bert.",
       .ignored = {"cls.", "classifier.", "qa_outputs.", "embeddings.position_ids"}},
      {.model_type = "roberta",
       .architecture = "RobertaForSequenceClassification",
       .keys = EncoderKeys("0.1", {{"vocab_size", "vocab_size", "50265"},
                                   {"context", "context"},
                                   {"first_position", "first_position"},
                                   {"type_vocab_size", "segments", "2"}}),
       .implied = {{"family", "bert"}},
       .dialect = kRobertaDialect,
       .tensor_names = BertNames("classifier.dense", "classifier.out_proj"),
       .prefix = "roberta.",
       .ignored = {"lm_head.", "pooler.", "classifier.", "qa_outputs.", "embeddings.position_ids"}},
      {.model_type = "distilbert",
       .architecture = "DistilBertForSequenceClassification",
       .keys = {{"vocab_size", "vocab_size", "30522"},
                {"max_position_embeddings", "context", "512"},
                {"dim", "width", "768"},
                {"n_layers", "layers", "6"},
                {"n_heads", "heads", "12"},
                {"hidden_dim", "ffn_width", "3072"},
                {"dropout", "dropout", "0.1"},
                {"attention_dropout", "attention_dropout", "0.1"}},
       .implied =
           {{"family", "bert"}, {"segments", "0"}, {"pooler", "relu"}, {"norm_eps", "1e-12"}},
       .tensor_names = DistilBertNames(),
       .prefix = "distilbert.",
       .ignored = {"vocab_", "classifier.", "qa_outputs.", "embeddings.position_ids"}},
      {.model_type = "vit",
       .architecture = "ViTForImageClassification",
       .keys = EncoderKeys(
           "0", {{"image_size", "image.size", "224"}, {"patch_size", "image.patch", "16"}}),
       .implied = {{"family", "vit"}},
       .tensor_names = VitNames(),
       .prefix = "vit.",
       .ignored = {"pooler.", "decoder.", "embeddings.mask_token"}},
  };
  return families;
}

}  // namespace starmoe
