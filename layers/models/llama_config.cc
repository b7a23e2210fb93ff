#include "layers/models/llama_config.h"

namespace starmoe {

void LlamaConfig::Describe(Fields& f) {
  f.Choice("family", family, {"llama"}, "The architecture.");
  f.Add("init_from", init_from,
        "A run, checkpoint, Hugging Face folder or hub name to take shape and weights from.")
      .IsPath();
  f.Add("layers", layers, "Transformer blocks.").Between(1, 1024);
  f.Add("width", width, "Of the residual stream.").Between(1, kMostWidth / 4);
  f.Add("heads", heads, "Query heads.").Between(1, 4096);
  f.Add("kv_heads", kv_heads, "Key and value heads. Default: heads.").AtLeast(1).Otherwise(heads);
  f.Require(heads % kv_heads == 0, "kv_heads", "({}) must divide model.heads ({})", kv_heads,
            heads);
  f.Add("head_dim", head_dim, "A head's width. Default: width / heads.")
      .Between(2, 4096)
      .Otherwise(width % heads == 0 ? width / heads : 0);
  f.Require(head_dim > 0, "heads",
            "({}) must divide model.width ({}), unless model.head_dim is set", heads, width);
  f.Require(head_dim % 2 == 0, "heads",
            "are each {} wide (model.head_dim), but rotary positions need an even width", head_dim);
  f.Add("ffn_width", ffn_width, "The inner width of dense layers. Default: 4 * width.")
      .Between(1, kMostWidth)
      .Otherwise(4 * width);
  f.Add("vocab_size", vocab_size, "0 takes the tokenizer's, or else covers the data's tokens.")
      .Between(0, 1 << 24);
  f.Add("context", context, "The longest sequence that it is made for, if above data.seq_len.")
      .AtLeast(0);
  f.Add("tie_embeddings", tie_embeddings, "Use the embedding as the output head.");
  f.Add("rope_theta", rope_theta, "The base of the rotary frequencies.").Above(0);
  f.Section("rope_scaling", rope_scaling);
  attention.Describe(f);
  f.Add("norm_eps", norm_eps, "Added to the mean square in RMSNorm.").Above(0);
  f.Add("init_std", init_std, "The standard deviation of initial weights.").AtLeast(0);
  moe.model_layers = layers;
  moe.model_width = width;
  f.Section("moe", moe);
}

int64_t LlamaConfig::IdleParameters() const {
  return std::ssize(moe.layers) * (moe.experts - moe.top_k) * 3 * width * moe.expert_width;
}

int64_t LlamaConfig::FlopsPerToken(int64_t seq_len) const {
  const int64_t moe_layers = std::ssize(moe.layers);
  const int64_t projections = 2 * (heads + kv_heads) * head_dim;
  const int64_t sparse =
      3 * (moe.top_k * moe.expert_width + moe.shared_width) + (moe.shared_gate ? 1 : 0);
  const int64_t weights = moe_layers * moe.router->WeightsPerToken(width, moe.experts) +
                          width * (layers * projections + moe_layers * sparse +
                                   (layers - moe_layers) * 3 * ffn_width + vocab_size);
  // Two products, each against half of the positions.
  return 6 * (weights + layers * heads * head_dim * seq_len);
}

}  // namespace starmoe
