#include "layers/blocks/feed_forward.h"

#include "engine/ops/epilogue.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"

namespace starmoe {
namespace {

Tensor Times(const Tensor& x, const Tensor& weight, const Plan* groups) {
  return groups != nullptr ? GroupedLinear(x, weight, *groups) : Linear(x, weight);
}

Tensor OffsetsOf(const Plan* groups) { return groups != nullptr ? groups->offsets : Tensor(); }

}  // namespace

FeedForward::FeedForward(const FeedForwardShape& shape, InitStd init_std, const Scope& scope)
    : activation_(shape.activation) {
  const int64_t width = shape.width, inner = shape.inner_width;
  const auto stacked = [&](Shape one) {
    if (shape.experts > 0) one.insert(one.begin(), shape.experts);
    return one;
  };
  const Scope own = scope.As(shape.experts > 0 ? Role::kExpert : Role::kFeedForward);
  const auto bias = [&](const char* name, int64_t size) {
    return own.Parameter(name, stacked({size}), Constant(0));
  };
  up_ = shape.gated() ? own.Weight("gate_up", stacked({2 * inner, width}), Normal(init_std.inner),
                                   {inner, inner})
                      : own.Weight("up", stacked({inner, width}), Normal(init_std.inner));
  down_ = own.Weight("down", stacked({width, inner}), Normal(init_std.output));
  if (!activation_.has_biases) return;
  up_bias_ = bias(shape.gated() ? "gate_up_bias" : "up_bias", shape.up_width());
  down_bias_ = bias("down_bias", width);
}

Tensor FeedForward::Forward(const Tensor& x, const Plan* groups, const Dropout& dropout) const {
  Tensor y = Unbiased(x, groups, dropout);
  return down_bias_ ? AddBias(std::move(y), down_bias_, OffsetsOf(groups)) : y;
}

Tensor FeedForward::Unbiased(const Tensor& x, const Plan* groups, const Dropout& dropout) const {
  using enum Activation::Kind;
  Tensor inner = Times(x, up_, groups);
  if (activation_.kind == kGated) {
    if (up_bias_) inner = AddBias(std::move(inner), up_bias_, OffsetsOf(groups));
    inner = GatedUnit(inner, activation_.glu, groups != nullptr ? groups->used_rows() : Tensor());
  } else {
    inner = Gelu(std::move(inner), up_bias_, OffsetsOf(groups), dropout,
                 activation_.kind == kDroppedGelu ? DropPlace::kBefore : DropPlace::kAfter);
  }
  return Times(inner, down_, groups);
}

Tensor FeedForward::Project(const Tensor& x, const Plan& groups) const {
  return SliceColumns(Cast(GroupedLinear(x, up_, groups), DType::kF32), 0, down_.cols());
}

}  // namespace starmoe
