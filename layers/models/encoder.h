#pragma once

#include <optional>
#include <vector>

#include "layers/blocks/affine.h"
#include "layers/models/model.h"

namespace starmoe {

// A stack of bidirectional layers, and a head for labels on the first token of each sequence. The
// tokens lie end to end, so there is no padding to compute or to route.
class Encoder : public Model {
 public:
  int64_t FlopsPerToken(int64_t seq_len) const override;

  // Declares the keys that all encoders have.
  static void Describe(ModelConfig& config, Fields& f);

 protected:
  // Whether a block normalises what goes into a branch, or the sum that comes of it.
  enum class NormPlace { kBefore, kAfter };

  Encoder(const ModelConfig& config, NormPlace norm_place, const Scope& scope);

  // Gives the [T,D] input of the first layer.
  virtual Tensor Embeddings(const ModelInput& input, const Sequences& sequences) const = 0;
  // Turns the first tokens' final states [B,D] into what the head reads.
  virtual Tensor Pool(const Tensor& firsts, const Dropout& dropout) const = 0;

 private:
  struct Block {
    int64_t layer;
    AffineNorm attention_norm;
    Affine qkv, out;
    AffineNorm ffn_norm;
    Ffn ffn;
  };

  // The rows that a block has to give: all, or only the first of each sequence.
  struct Rows {
    Sequences sequences;
    std::vector<int32_t> places;  // Empty for all.

    Tensor Of(const Tensor& x) const { return places.empty() ? x : TakeRows(x, places); }
  };

  Tensor States(const ModelInput& input, const Pass& pass) const final;
  Rows FirstRows(const ModelInput& input) const;
  Tensor RunBlock(const Block& block, const Tensor& x, const Sequences& sequences,
                  const Rows& wanted, const Pass& pass) const;

  NormPlace norm_place_;
  std::vector<Block> blocks_;
};

}  // namespace starmoe
