#include "engine/ops/dispatch.h"

#include <limits>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {

Plan BuildPlan(const Tensor& mask, int64_t rows) {
  STARMOE_CHECK(mask.dtype() == DType::kF32 && rows <= std::numeric_limits<int32_t>::max());
  Device& device = mask.device();
  Plan plan{Tensor::Empty(device, {mask.cols() + 1}, DType::kI32),
            Tensor::Empty(device, {rows}, DType::kI32),
            Tensor::Empty(device, mask.shape(), DType::kI32),
            std::make_shared<std::vector<int32_t>>()};
  device.backend().routing().BuildPlan(
      mask.view(), {plan.offsets.view(), plan.token_of_row.view(), plan.row_of.view()});
  return plan;
}

Tensor Dispatch(const Tensor& x, const Plan& plan) {
  STARMOE_CHECK(x.rows() == plan.row_of.rows(), "{} tokens for a plan of {}", x.rows(),
                plan.row_of.rows());
  Tensor rows = Tensor::Empty(x.device(), {plan.token_of_row.size(), x.cols()}, x.dtype());
  RoutingKernels& routing = x.backend().routing();
  if (x.device().fusions().router) {
    routing.Dispatch(x.view(), plan.row_of.view(), rows.view());
  } else {
    routing.GatherRows(x.view(), plan.token_of_row.view(), rows.view(), plan.used_rows().view());
  }
  Record(rows, {x.gradient()}, [to = x.gradient(), plan](const Tensor& d_rows) {
    const Gradient::Slot d_x = to->Open();
    d_rows.backend().routing().Combine(d_rows.view(), plan.row_of.view(), {}, d_x.view, d_x.write);
  });
  return rows;
}

Tensor GroupedLinear(const Tensor& x, const Tensor& weight, const Plan& plan) {
  const Shape& shape = weight.shape();
  STARMOE_CHECK(shape.size() == 3 && shape[0] == plan.groups().count() && shape[2] == x.cols() &&
                    x.dtype() == weight.dtype(),
                "{} by {} in {} groups", ToString(x.shape()), ToString(shape),
                plan.groups().count());
  Tensor y = Tensor::Empty(x.device(), {x.rows(), shape[1]}, x.dtype());
  x.backend()
      .gemm(weight.products())
      .GroupedGemm(x.view(), weight.view(), Transposed::kYes, plan.groups(), y.view());
  Record(y, {x.gradient(), weight.gradient()}, [x, weight, plan](const Tensor& d_y) {
    GemmKernels& gemm = x.backend().gemm(weight.products());
    if (weight.gradient()) {
      const Gradient::Slot d_weight = weight.gradient()->Open();
      gemm.GroupedOuterProduct(d_y.view(), x.view(), plan.groups(), d_weight.view, d_weight.write);
    }
    if (x.gradient()) {
      Tensor d_x = x.ReuseOrAllocate();
      gemm.GroupedGemm(d_y.view(), weight.view(), Transposed::kNo, plan.groups(), d_x.view());
      x.gradient()->Add(std::move(d_x));
    }
  });
  return y;
}

Tensor Combine(const Tensor& rows, const Tensor& weights, const Plan& plan) {
  STARMOE_CHECK(weights.shape() == plan.row_of.shape() && weights.dtype() == DType::kF32 &&
                    rows.rows() == plan.token_of_row.size(),
                "rows of {} with weights of {}", ToString(rows.shape()), ToString(weights.shape()));
  Tensor y = Tensor::Empty(rows.device(), {weights.rows(), rows.cols()}, rows.dtype());
  rows.backend().routing().Combine(rows.view(), plan.row_of.view(), weights.view(), y.view(),
                                   Write::kReplace);
  Record(y, {rows.gradient(), weights.gradient()}, [rows, weights, plan](const Tensor& d_y) {
    Tensor d_rows = rows.ReuseOrAllocate();
    Tensor d_weights = weights.EmptyLike();
    rows.backend().routing().CombineBackward(rows.view(), plan.row_of.view(), weights.view(),
                                             d_y.view(), d_rows.view(), d_weights.view());
    if (rows.gradient()) rows.gradient()->Add(std::move(d_rows));
    if (weights.gradient()) weights.gradient()->Add(std::move(d_weights));
  });
  return y;
}

}  // namespace starmoe
