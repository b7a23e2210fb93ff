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

void Multiply(Backend& backend, Products products, Operand left, Operand right, View c,
              Write write) {
  if (IsGateGemm(left.view, right.view, c)) {
    return backend.gate().GateGemm(left.view, left.form, right.view, right.form, c, write);
  }
  backend.gemm(products).Gemm(left.view, left.form, right.view, right.form, c, write);
}

// Adds left * right to the gradient of `input` as it was used, that is, in `form`.
void AddMatMul(Operand left, Operand right, const Tensor& input, Transposed form,
               Products products) {
  if (!input.gradient()) return;
  if (form == Transposed::kYes) {
    return AddMatMul(right.Transpose(), left.Transpose(), input, Transposed::kNo, products);
  }
  const Gradient::Slot slot = input.gradient()->Open();
  Multiply(input.backend(), products, left, right, slot.view, slot.write);
}

}  // namespace

Tensor MatMul(const Tensor& a, const Tensor& b, Transposed a_form, Transposed b_form) {
  const Operand left{a.view(), a_form}, right{b.view(), b_form};
  const bool is_gate = a.dtype() == DType::kBF16 && b.dtype() == DType::kF32 &&
                       !left.transposed() && right.transposed();
  STARMOE_CHECK(left.cols() == right.rows() && (a.dtype() == b.dtype() || is_gate),
                "cannot multiply {} [{}, {}] by {} [{}, {}]", Name(a.dtype()), left.rows(),
                left.cols(), Name(b.dtype()), right.rows(), right.cols());
  Tensor c = Tensor::Empty(a.device(), {left.rows(), right.cols()}, b.dtype());
  Multiply(a.backend(), b.products(), left, right, c.view(), Write::kReplace);
  Record(c, {a.gradient(), b.gradient()}, [a, b, left, right](const Tensor& d_c) {
    const Operand d{d_c.view(), Transposed::kNo};
    AddMatMul(d, right.Transpose(), a, left.form, b.products());
    AddMatMul(left.Transpose(), d, b, right.form, b.products());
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
