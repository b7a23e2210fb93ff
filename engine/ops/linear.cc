#include "engine/ops/linear.h"

#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/pointwise.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

struct Operand {
  View view;
  Transposed form;

  bool transposed() const { return form == Transposed::kYes; }
  int64_t rows() const { return transposed() ? view.cols : view.rows; }
  int64_t cols() const { return transposed() ? view.rows : view.cols; }
  Operand Transpose() const { return {view, transposed() ? Transposed::kNo : Transposed::kYes}; }
};

// Adds left * right to the gradient of `input` as it was used, that is, in `form`.
void AddMatMul(Operand left, Operand right, const Tensor& input, Transposed form) {
  if (!input.gradient()) return;
  if (form == Transposed::kYes) {
    return AddMatMul(right.Transpose(), left.Transpose(), input, Transposed::kNo);
  }
  const Gradient::Slot slot = input.gradient()->Open();
  input.backend().gemm().Gemm(left.view, left.form, right.view, right.form, slot.view, slot.write);
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b, Transposed a_form, Transposed b_form) {
  const Operand left{a.view(), a_form}, right{b.view(), b_form};
  STARMOE_CHECK(left.cols() == right.rows() && a.dtype() == b.dtype(),
                "cannot multiply {} [{}, {}] by {} [{}, {}]", Name(a.dtype()), left.rows(),
                left.cols(), Name(b.dtype()), right.rows(), right.cols());
  Tensor c = Tensor::Empty(a.device(), {left.rows(), right.cols()}, a.dtype());
  a.backend().gemm().Gemm(left.view, a_form, right.view, b_form, c.view(), Write::kReplace);
  Record(c, {a.gradient(), b.gradient()}, [a, b, left, right](const Tensor& d_c) {
    const Operand d{d_c.view(), Transposed::kNo};
    AddMatMul(d, right.Transpose(), a, left.form);
    AddMatMul(left.Transpose(), d, b, right.form);
  });
  return c;
}

Tensor Embed(const Tensor& table, const Tensor& ids) {
  STARMOE_CHECK(ids.dtype() == DType::kI32 && ids.rows() == 1);
  Tensor y = Tensor::Empty(table.device(), {ids.size(), table.cols()}, table.dtype());
  table.backend().routing().GatherRows(table.view(), ids.view(), y.view(), {});
  Record(y, {table.gradient()}, [to = table.gradient(), ids](const Tensor& d_y) {
    d_y.backend().routing().ScatterAddRows(d_y.view(), ids.view(), to->OpenForAdding());
  });
  return y;
}

// RMSNorm is a fused way to give rows the length sqrt(D).
Tensor Cosines(const Tensor& a, const Tensor& b) {
  const Tensor weight =
      Tensor::Full(a.device(), {a.cols()}, 1 / std::sqrt(static_cast<float>(a.cols())));
  const Tensor unit_a = RmsNorm(a, weight, 1e-24F);
  return Linear(unit_a, RmsNorm(b, weight, 1e-24F));
}

}  // namespace starmoe
