#pragma once

#include <string>

#include "layers/blocks/moe.h"
#include "layers/blocks/rope.h"
#include "layers/blocks/self_attention.h"

namespace starmoe {

struct LlamaConfig {
  std::string family = "llama";
  std::string init_from;
  int64_t layers = 4;
  int64_t width = 256;
  int64_t heads = 4;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn_width = 0;
  int64_t vocab_size = 0;  // 0 until the tokenizer or the data has decided.
  int64_t context = 0;
  bool tie_embeddings = false;
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  AttentionOptions attention;
  double norm_eps = 1e-5;
  double init_std = 0.02;
  MoeConfig moe;

  void Describe(Fields& f);

  HeadLayout head_layout() const { return {heads, kv_heads, head_dim}; }

  // The weights of the experts that a token does not visit.
  int64_t IdleParameters() const;

  // Of forward and backward: 6 for each weight that multiplies a token, and causal attention.
  int64_t FlopsPerToken(int64_t seq_len) const;
};

}  // namespace starmoe
