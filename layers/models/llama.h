#pragma once

#include <variant>
#include <vector>

#include "layers/blocks/feed_forward.h"
#include "layers/blocks/moe.h"
#include "layers/blocks/self_attention.h"
#include "layers/models/llama_config.h"

namespace starmoe {

// What belongs to one forward pass. The driver must last until backward has run.
struct Pass {
  RouteDriver& driver;
  bool recompute = false;
  KvCache* cache = nullptr;
};

class Llama {
 public:
  Llama(const LlamaConfig& config, const Scope& scope);

  // The final hidden states, a row for each token and for the padding. No token sees the padding,
  // which comes after it.
  Tensor Forward(const Sequences& sequences, const Pass& pass) const;

  // [V,D]. The caller applies it, so that a loss can fuse with the product.
  const Tensor& head() const { return head_; }

  // Of one of config().moe.layers.
  Router& router(int64_t layer) const;

  Device& device() const { return head_.device(); }
  const LlamaConfig& config() const { return config_; }

 private:
  struct Block {
    Tensor attention_norm;
    SelfAttention attention;
    Tensor ffn_norm;
    std::variant<FeedForward, MoeLayer> ffn;
  };

  Block NewBlock(int64_t layer, const Scope& scope) const;
  Tensor Forward(const Block& block, const Tensor& x, const Sequences& sequences,
                 const Tensor& rope, const Pass& pass) const;
  Tensor Norm(const Tensor& x, const Tensor& weight) const;
  Tensor RopeRows(int64_t first, int64_t count) const;

  LlamaConfig config_;
  Tensor embedding_;
  std::vector<Block> blocks_;
  Tensor norm_, head_;
  mutable Tensor rope_table_;  // Grows with the longest sequence seen.
};

}  // namespace starmoe
