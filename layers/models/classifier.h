#pragma once

#include <optional>
#include <vector>

#include "layers/blocks/affine.h"
#include "layers/models/model.h"

namespace starmoe {

// B examples. Their T tokens lie end to end, so there is no padding to compute or to route.
struct ClassifierInput {
  std::vector<int64_t> lengths;   // [B]
  std::vector<int32_t> ids;       // [T]. An image's are its places: 0, and then one for each patch.
  std::vector<int32_t> segments;  // [T], for texts.
  std::vector<int32_t> pixels;    // [B, size, size], for images. See PixelScale.

  static ClassifierInput OfImages(std::vector<int32_t> pixels, const ImageConfig& image);
};

// A stack of bidirectional blocks, and a head on the first token of each sequence.
class Classifier : public Model {
 public:
  // fp32 [B, labels]
  Tensor Forward(const ClassifierInput& input, const Pass& pass) const;

 protected:
  // Whether a block normalises what goes into a branch, or the sum that comes of it.
  enum class NormPlace { kBefore, kAfter };

  Classifier(const ModelConfig& config, NormPlace norm_place, const Scope& scope);

  // [T,D]
  virtual Tensor Embeddings(const ClassifierInput& input, const Sequences& sequences) const = 0;
  // From the first tokens' final states [B,D] to what the head reads.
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

  Rows FirstRows(const ClassifierInput& input) const;
  Tensor Forward(const Block& block, const Tensor& x, const Sequences& sequences,
                 const Rows& wanted, const Pass& pass) const;

  NormPlace norm_place_;
  std::vector<Block> blocks_;
  Tensor head_, head_bias_;  // fp32; empty without labels.
};

}  // namespace starmoe
