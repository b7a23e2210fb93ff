#include "layers/models/model_config.h"

#include <algorithm>

namespace starmoe {

void ImageConfig::Describe(Fields& f) {
  f.Add("size", size, "The side of the square that the model sees, in pixels.").Between(1, 4096);
  f.Add("patch", patch, "The side of a patch.").Between(1, 256);
  f.Require(size % patch == 0, "patch", "({}) must divide model.image.size ({})", patch, size);
  f.Add("resize", resize, "A photo is resized to this, and its centre cut out. Default: size.")
      .Between(size, 8192)
      .Otherwise(size);
  f.Add("keep_aspect", keep_aspect, "Resize only the shorter side to `resize`, in place of both.");
  f.Choice("filter", filter, {"bilinear", "bicubic"}, "For resizing.");
  f.Add("mean", mean, "Taken from red, green and blue, each on a scale from 0 to 1.");
  f.Require(mean.size() == 3, "mean", "must be three numbers");
  f.Add("std", deviation, "Divides each of the three after that.");
  f.Require(deviation.size() == 3 && std::ranges::min(deviation) > 0, "std",
            "must be three numbers above 0");
}

void ModelConfig::Describe(Fields& f) {
  f.Choice("family", family, {"llama", "bert", "vit"},
           "llama has pre-RMSNorm, RoPE, grouped-query attention and SwiGLU. Default: the task's.");
  f.Add("init_from", init_from,
        "A run, checkpoint, Hugging Face folder or hub name to take the shape, router and weights "
        "from, or to upcycle.")
      .AsPath();
  // Encoders default to the size of BERT-base and ViT-B.
  f.Add("layers", layers, "Transformer blocks.").Between(1, 1024).Otherwise(IsEncoder() ? 12 : 4);
  f.Add("width", width, "Of the residual stream.")
      .Between(1, kMostWidth / 4)
      .Otherwise(IsEncoder() ? 768 : 256);
  f.Add("heads", heads, "Query heads.").Between(1, 4096).Otherwise(IsEncoder() ? 12 : 4);
  f.Add("ffn_width", ffn_width, "The inner width of dense layers. Default: 4 * width.")
      .Between(1, kMostWidth)
      .Otherwise(4 * width);
  IsEncoder() ? DescribeEncoder(f) : DescribeDecoder(f);
  f.Add("norm_eps", norm_eps, "Added under the root in the norms.").Above(0);
  f.Add("init_std", init_std, "The standard deviation of initial weights.").AtLeast(0);
  moe.model_layers = layers;
  moe.model_width = width;
  moe.model_ffn_width = ffn_width;
  // The experts' dropout lies where each family's published MoE has it.
  moe.activation = family == Family::kLlama  ? Activation::kSwiGlu
                   : family == Family::kBert ? Activation::kDroppedGelu
                                             : Activation::kGelu;
  f.Section("moe", moe);
}

void ModelConfig::DescribeDecoder(Fields& f) {
  f.Add("kv_heads", kv_heads, "Key and value heads. Default: heads.").AtLeast(1).Otherwise(heads);
  f.Require(heads % kv_heads == 0, "kv_heads", "({}) must divide model.heads ({})", kv_heads,
            heads);
  f.Add("head_dim", head_dim, "A head's width, which must be even. Default: width / heads.")
      .Between(2, 4096)
      .Otherwise(width % heads == 0 ? width / heads : 0);
  f.Require(head_dim > 0, "heads",
            "({}) must divide model.width ({}), unless model.head_dim is set", heads, width);
  f.Require(head_dim % 2 == 0, "heads",
            "are each {} wide (model.head_dim), but rotary positions need an even width", head_dim);
  f.Add("vocab_size", vocab_size,
        "0 takes the tokenizer's. With none, it is 8192 for text, and for shards the largest "
        "token, rounded up to 128.")
      .Between(0, 1 << 24);
  f.Add("context", context,
        "The longest sequence that it is made for, if above data.seq_len. It holds for generate, "
        "zero-shot tasks and export.")
      .AtLeast(0);
  f.Add("tie_embeddings", tie_embeddings, "Use the embedding as the output head.");
  f.Add("rope_theta", rope_theta, "The base of the rotary frequencies.").Above(0);
  f.Section("rope_scaling", rope_scaling);
  attention.Describe(f);
}

void ModelConfig::DescribeEncoder(Fields& f) {
  f.Require(width % heads == 0, "heads", "({}) must divide model.width ({})", heads, width);
  kv_heads = heads;
  head_dim = width / heads;
  if (family == Family::kBert) {
    f.Add("vocab_size", vocab_size, "0 takes the tokenizer's.").Between(0, 1 << 24);
    f.Add("context", context, "The positions that have an embedding.")
        .Between(1, Noise::kMostPositions)
        .Otherwise(512);
    f.Add("segments", segments, "Token types: 2 tells the texts of a pair apart.").Between(1, 256);
  } else {
    f.Section("image", image);
    context = vocab_size = 1 + image.patches();
    f.Require(context <= Noise::kMostPositions, "image.patch", "gives too many patches");
  }
  f.Add("labels", labels,
        "The names of the head's outputs. One makes it a regression, by squared error. Default: "
        "the data's.");
  f.Add("dropout", dropout,
        "Of the embeddings, of what each branch adds, and of BERT's pooled output.")
      .Between(0, kMostDropout);
  f.Add("attention_dropout", attention_dropout, "Of attention's weights.").Between(0, kMostDropout);
  f.Add("drop_path", drop_path, "Of whole branches: 0 in the first block, rising to this.")
      .Between(0, kMostDropout);
}

int64_t ModelConfig::IdleParameters() const {
  const FeedForwardShape expert = moe.ExpertShape();
  return std::ssize(moe.layers) * (moe.experts - moe.top_k) * (expert.weights() + expert.biases());
}

int64_t ModelConfig::FlopsPerToken(int64_t seq_len) const {
  const int64_t moe_layers = std::ssize(moe.layers);
  const int64_t projections = 2 * (heads + kv_heads) * head_dim * width;
  const int64_t sparse = moe.router->WeightsPerToken(width, moe.experts) +
                         moe.top_k * moe.ExpertShape().weights() + moe.SharedShape().weights() +
                         (moe.shared_gate ? width : 0);
  // A classifier's head sees only one token of each sequence.
  const int64_t ends = family == Family::kLlama ? vocab_size
                       : family == Family::kVit ? 3 * image.patch * image.patch
                                                : 0;
  const int64_t weights = layers * projections + moe_layers * sparse +
                          (layers - moe_layers) * DenseShape().weights() + width * ends;
  // Two products, each against half of the positions if attention is causal.
  return 6 * (weights + (IsEncoder() ? 2 : 1) * layers * heads * head_dim * seq_len);
}

}  // namespace starmoe
