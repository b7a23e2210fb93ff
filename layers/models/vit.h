#pragma once

#include "layers/models/classifier.h"

namespace starmoe {

class Vit final : public Classifier {
 public:
  Vit(const ModelConfig& config, const Scope& scope);

 private:
  Tensor Embeddings(const ClassifierInput& input, const Sequences& sequences) const override;
  Tensor Pool(const Tensor& firsts, const Dropout& /*dropout*/) const override {
    return norm_(firsts);
  }

  // [B * patches, 3 * patch * patch], normalised.
  Tensor Patches(const ClassifierInput& input) const;

  Affine patches_;
  Tensor class_token_, positions_;
  AffineNorm norm_;
};

}  // namespace starmoe
