#pragma once

#include "layers/models/classifier.h"

namespace starmoe {

class Bert final : public Classifier {
 public:
  Bert(const ModelConfig& config, const Scope& scope);

 private:
  Tensor Embeddings(const ClassifierInput& input, const Sequences& sequences) const override;
  Tensor Pool(const Tensor& firsts, const Dropout& dropout) const override;

  Tensor embedding_, positions_, segments_;
  AffineNorm embedding_norm_;
  Affine pooler_;
};

}  // namespace starmoe
