#include "engine/ops/epilogue.h"

#include <utility>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

Epilogue EpilogueOf(const Tensor& x, const Tensor& bias, const Tensor& offsets,
                    const Dropout& dropout) {
  const Shape expected = offsets ? Shape{offsets.size() - 1, x.cols()} : Shape{x.cols()};
  STARMOE_CHECK(!bias || (bias.shape() == expected && bias.dtype() == DType::kF32),
                "a bias of {} for {}", ToString(bias.shape()), ToString(x.shape()));
  STARMOE_CHECK(dropout.rate == 0 ||
                (dropout.keys.rows() == x.rows() && dropout.unit == DropUnit::kElement));
  return {ViewOrNull(bias), ViewOrNull(offsets), dropout.mask()};
}

// Passes the gradient of x + bias on to both. Either may be null.
void PassBack(Tensor d_sum, const std::shared_ptr<Gradient>& to_x,
              const std::shared_ptr<Gradient>& to_bias, const Tensor& offsets) {
  if (to_bias) {
    const Gradient::Slot d_bias = to_bias->Open();
    d_sum.backend().encoder().SumRows(d_sum.view(), ViewOrNull(offsets), d_bias.view, d_bias.write);
  }
  if (to_x) to_x->Add(std::move(d_sum));
}

Tensor FusedGelu(const Tensor& x, const Tensor& bias, const Tensor& offsets, const Dropout& dropout,
                 DropPlace place) {
  Tensor y = x.EmptyLike();
  x.backend().encoder().Gelu(x.view(), EpilogueOf(x, bias, offsets, dropout), place, y.view());
  Record(y, {x.gradient(), bias.gradient()}, [=](const Tensor& d_y) {
    Tensor d_sum = x.ReuseOrAllocate();
    x.backend().encoder().GeluBackward(x.view(), EpilogueOf(x, bias, offsets, dropout), place,
                                       d_y.view(), d_sum.view());
    PassBack(std::move(d_sum), x.gradient(), bias.gradient(), offsets);
  });
  return y;
}

}  // namespace

Tensor AddBias(Tensor x, const Tensor& bias, const Tensor& offsets) {
  const std::shared_ptr<Gradient> to = x.gradient(), to_bias = bias.gradient();
  Tensor y = Writable(std::move(x));
  y.backend().encoder().AddBias(y.view(), EpilogueOf(y, bias, offsets, {}), {});
  Record(y, {to, to_bias},
         [to, to_bias, offsets](Tensor d_y) { PassBack(std::move(d_y), to, to_bias, offsets); });
  return y;
}

Tensor AddBranch(const Tensor& residual, Tensor x, const Tensor& bias, const Dropout& dropout) {
  STARMOE_CHECK(residual.shape() == x.shape() && residual.dtype() == x.dtype());
  if (!x.device().fusions().epilogues) {
    return residual + Drop(bias ? AddBias(std::move(x), bias) : std::move(x), dropout);
  }
  const std::shared_ptr<Gradient> to = x.gradient(), to_bias = bias.gradient(),
                                  to_residual = residual.gradient();
  Tensor y = Writable(std::move(x));
  y.backend().encoder().AddBias(y.view(), EpilogueOf(y, bias, {}, dropout), residual.view());
  Record(y, {to, to_bias, to_residual}, [=](Tensor d_y) {
    if (to_residual) to_residual->Add(d_y);
    PassBack(Drop(std::move(d_y), dropout), to, to_bias, {});
  });
  return y;
}

Tensor Gelu(Tensor x, const Tensor& bias, const Tensor& offsets, const Dropout& dropout,
            DropPlace place) {
  if (x.device().fusions().epilogues) return FusedGelu(x, bias, offsets, dropout, place);
  const Tensor used_rows = offsets ? offsets.Slice(offsets.size() - 1, {1}) : Tensor();
  if (bias) x = AddBias(std::move(x), bias, offsets);
  if (place == DropPlace::kBefore)
    return FusedGelu(Drop(std::move(x), dropout, used_rows), {}, offsets, {}, place);
  return Drop(FusedGelu(x, {}, offsets, {}, place), dropout, used_rows);
}

}  // namespace starmoe
