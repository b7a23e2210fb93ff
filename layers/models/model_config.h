#pragma once

#include <string>
#include <vector>

#include "layers/blocks/moe.h"
#include "layers/blocks/rope.h"
#include "layers/blocks/self_attention.h"

namespace starmoe {

enum class Family { kLlama, kBert, kVit };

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

// The `model` section. Which keys it has depends on the family.
struct ModelConfig {
  Family family = Family::kLlama;
  std::string init_from;
  int64_t layers = 4;
  int64_t width = 256;
  int64_t heads = 4;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn_width = 0;
  int64_t vocab_size = 0;  // 0 until the tokenizer or the data has decided. ViT's are its places.
  int64_t context = 0;
  double norm_eps = 1e-5;
  double init_std = 0.02;
  MoeConfig moe;

  // LLaMA's
  bool tie_embeddings = false;
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  AttentionOptions attention;

  // BERT's and ViT's
  std::vector<std::string> labels;  // One for regression; none until the data has decided.
  double dropout = 0;
  double attention_dropout = 0;
  double drop_path = 0;
  int64_t segments = 2;
  ImageConfig image;

  void Describe(Fields& f);

  bool IsEncoder() const { return family != Family::kLlama; }
  bool IsRegression() const { return labels.size() == 1; }
  HeadLayout head_layout() const { return {heads, kv_heads, head_dim}; }
  FeedForwardShape DenseShape() const { return {moe.activation, width, ffn_width}; }

  // The weights of the experts that a token does not visit.
  int64_t IdleParameters() const;

  // Of forward and backward: 6 for each weight that multiplies a token, and attention.
  int64_t FlopsPerToken(int64_t seq_len) const;

 private:
  void DescribeDecoder(Fields& f);
  void DescribeEncoder(Fields& f);
};

}  // namespace starmoe
