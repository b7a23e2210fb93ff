#pragma once

#include <vector>

#include "engine/ops/pointwise.h"
#include "layers/models/model.h"

namespace starmoe {

class Llama final : public Model {
 public:
  Llama(const ModelConfig& config, const Scope& scope);

  // The final hidden states, a row for each token and for the padding. No token sees the padding,
  // which comes after it.
  Tensor Forward(const Sequences& sequences, const Pass& pass) const;

  // [V,D]. The caller applies it, so that a loss can fuse with the product.
  const Tensor& head() const { return head_; }

 private:
  struct Block {
    Tensor attention_norm;
    SelfAttention attention;
    Tensor ffn_norm;
    Ffn ffn;
  };

  // The residual stream is the sum of these. The norm that reads it next does the adding.
  struct Stream {
    Tensor trunk, branch;
  };

  Block NewBlock(int64_t layer, const Scope& scope);
  Stream Forward(const Block& block, const Stream& x, const Sequences& sequences,
                 const Tensor& rope, const Pass& pass) const;
  NormedSum Norm(const Stream& x, const Tensor& weight) const;
  Tensor RopeRows(int64_t first, int64_t count) const;

  Tensor embedding_;
  std::vector<Block> blocks_;
  Tensor norm_, head_;
  mutable Tensor rope_table_;  // Grows with the longest sequence seen.
};

}  // namespace starmoe
