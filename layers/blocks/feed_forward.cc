#include "layers/blocks/feed_forward.h"

#include "engine/ops/linear.h"
#include "engine/ops/pointwise.h"

namespace starmoe {
namespace {

Tensor Project(const Tensor& x, const Tensor& weight, const Tensor& bias, const Plan* groups) {
  Tensor y = groups != nullptr ? GroupedLinear(x, weight, *groups) : Linear(x, weight);
  if (!bias) return y;
  return AddBias(std::move(y), bias, groups != nullptr ? groups->offsets : Tensor());
}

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
  if (shape.gated()) return;
  up_bias_ = bias("up_bias", inner);
  down_bias_ = bias("down_bias", width);
}

Tensor FeedForward::Forward(const Tensor& x, const Plan* groups, const Dropout& dropout) const {
  const Tensor used_rows = groups != nullptr ? groups->used_rows() : Tensor();
  const Tensor inner = Activate(Project(x, up_, up_bias_, groups), used_rows, dropout);
  return Project(inner, down_, down_bias_, groups);
}

Tensor FeedForward::Activate(Tensor up, const Tensor& used_rows, const Dropout& dropout) const {
  if (activation_ == Activation::kDroppedGelu) {
    return Gelu(Drop(std::move(up), dropout, used_rows), used_rows);
  }
  const auto activate = activation_ == Activation::kSwiGlu ? SwiGlu : Gelu;
  return Drop(activate(up, used_rows), dropout, used_rows);
}

}  // namespace starmoe
