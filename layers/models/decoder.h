#pragma once

#include "layers/models/model.h"

namespace starmoe {

// A stack of causal layers with pre-RMSNorm, one for each LayerSpec. Its head gives the next token,
// or labels if the config has any.
class Decoder final : public Model {
 public:
  Decoder(const ModelConfig& config, const Scope& scope);

  using Model::Forward;

  // Gives a row for each token and for the padding. No token sees the padding, which follows it.
  Tensor Forward(const Sequences& sequences, const Pass& pass) const;

  int64_t FlopsPerToken(int64_t seq_len) const override;

 private:
  struct Layer {
    int64_t index;
    Tensor mixer_norm;
    std::unique_ptr<Mixer> mixer;
    Tensor ffn_norm;  // Empty if the experts have separate norms.
    Ffn ffn;
    Tensor mixer_post_norm = {}, ffn_post_norm = {}, scale = {};  // Each may be empty.
  };

  // The residual stream is the sum of these. The norm that reads it next does the adding.
  struct Residual {
    Tensor sum, pending = {};

    Tensor Total() const;
  };

  Tensor States(const ModelInput& input, const Pass& pass) const override;
  Residual RunLayer(const Layer& layer, const Residual& x, const Sequences& sequences,
                    const Pass& pass) const;

  Tensor embedding_;
  std::vector<Layer> layers_;
  Tensor norm_;
};

}  // namespace starmoe
