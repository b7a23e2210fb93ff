#pragma once

#include <functional>

#include "layers/blocks/mixer.h"
#include "layers/blocks/moe.h"

namespace starmoe {

// What a ViT sees, and how a photo becomes that.
struct ImageConfig {
  enum class Filter { kBilinear, kBicubic };

  int64_t size = 224;
  int64_t patch = 16;
  int64_t resize = 0;
  bool keep_aspect = false;
  Filter filter = Filter::kBilinear;
  std::vector<double> mean = {0.5, 0.5, 0.5};
  std::vector<double> deviation = {0.5, 0.5, 0.5};

  void Describe(Fields& f);

  int64_t patches() const { return (size / patch) * (size / patch); }
};

// What some families add to Llama's blocks, outside attention.
struct DecoderOptions {
  std::string activation = "silu";
  double activation_limit = 7;
  bool ffn_bias = false;
  bool post_norms = false, layer_scales = false;
  double embedding_scale = 1, residual_scale = 1, logit_divisor = 1, logit_cap = 0;

  void Describe(Fields& f);
};

// One layer of a model: a mixer and a feed-forward network, each with a norm and a residual.
struct LayerSpec {
  int64_t index;
  MixerChoice mixer;  // Encoders always have attention in both directions.
  double norm_eps;
  FeedForwardShape dense;
  std::optional<MoeConfig> moe;  // If set, it replaces `dense`. It has this layer's experts and k.
};

// The `model` section. Which keys it has depends on the family. Code outside the models asks what
// a model reads and gives, and never which family it is.
struct ModelConfig {
  static constexpr int64_t kMostLayers = 1024;

  std::string family = "llama";
  std::string init_from;
  int64_t layers = 4;
  int64_t width = 256;
  int64_t heads = 4;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn_width = 0;
  int64_t vocab_size = 0;  // 0 until the tokenizer or the data has decided. A ViT counts places.
  int64_t context = 0;
  std::vector<std::string> labels;  // One for regression; none until the data has decided.
  double norm_eps = 1e-5;
  double attention_dropout = 0;
  double init_std = 0.02;
  double embedding_init_std = 0;
  double output_init_std = 0;
  MoeConfig moe;

  // Only decoders have these.
  std::vector<MixerChoice> mixers = {MixerChoice()};
  bool tie_embeddings = false;
  int64_t padding_token = -1;
  RopeConfig rope;
  AttentionOptions attention;
  DecoderOptions decoder;

  // Only encoders have these.
  double dropout = 0;
  double drop_path = 0;
  int64_t segments = 2;
  int64_t first_position = 0;
  std::string pooler = "tanh";
  ImageConfig image;

  // Unless a recipe gives init_std, a new decoder starts with large embeddings and zeroed output
  // projections. Setting this to false before Describe makes init_std the default for every weight.
  bool prefers_stable_init = true;

  void Describe(Fields& f);

  // Makes the first family that `suits` the default, before Describe.
  void PreferFamily(const std::function<bool(const ModelConfig&)>& suits);

  bool ReadsImages() const;
  bool ReadsLeftToRight() const;
  bool PredictsTokens() const { return ReadsLeftToRight() && labels.empty(); }
  bool IsRegression() const { return labels.size() == 1; }

  // The longest sequence that it can compute at all, which learned positions limit.
  int64_t LongestSequence() const;

  // Names a key whose value is fine for evaluation but cannot be trained with, and says why; empty
  // if there is none.
  std::string WhyUntrainable() const;

  HeadLayout head_layout() const { return {heads, kv_heads, head_dim}; }
  std::vector<LayerSpec> LayerSpecs() const;
};

}  // namespace starmoe
