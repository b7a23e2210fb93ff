#pragma once

#include "engine/ops/dispatch.h"
#include "engine/ops/dropout.h"
#include "engine/params/parameters.h"

namespace starmoe {

// What lies between a network's two matrices.
struct Activation {
  enum class Kind {
    kGated,        // down(glu(gate x, up x))
    kGelu,         // down(dropout(gelu(up x)))
    kDroppedGelu,  // down(gelu(dropout(up x)))
  };

  Kind kind = Kind::kGated;
  bool has_biases = kind != Kind::kGated;
  Glu glu = {};
};

struct FeedForwardShape {
  Activation activation;
  int64_t width, inner_width;
  int64_t experts = 0;  // The count over all ranks; 0 for one plain network.

  bool gated() const { return activation.kind == Activation::Kind::kGated; }
  int64_t up_width() const { return (gated() ? 2 : 1) * inner_width; }
  // These count the parameters of one network.
  int64_t weights() const { return width * (up_width() + inner_width); }
  int64_t biases() const { return activation.has_biases ? width + up_width() : 0; }
};

// The standard deviations of a block's initial weights.
struct InitStd {
  double inner;
  double output;  // For the matrix that writes to the residual stream.
};

// One network, or this rank's share of a stack of experts.
class FeedForward {
 public:
  FeedForward(const FeedForwardShape& shape, InitStd init_std, const Scope& scope);

  // Experts need the `groups` of x's rows. A gated network has no dropout.
  Tensor Forward(const Tensor& x, const Plan* groups = nullptr, const Dropout& dropout = {}) const;

  // The same, with the output's bias left for AddBranch.
  Tensor Unbiased(const Tensor& x, const Plan* groups = nullptr, const Dropout& dropout = {}) const;
  const Tensor& output_bias() const { return down_bias_; }

  // [R,W] in fp32: the rows of x times their experts' first matrices, before any bias.
  Tensor Project(const Tensor& x, const Plan& groups) const;

  DType dtype() const { return up_.dtype(); }

 private:
  Activation activation_;
  Tensor up_, down_;            // [W,D], or [2W,D] if gated, and [D,W]; for experts, [E,...].
  Tensor up_bias_, down_bias_;  // Empty without biases.
};

}  // namespace starmoe
