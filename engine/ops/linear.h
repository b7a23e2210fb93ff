#pragma once

#include "engine/backend/kernels.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// The matmul of two matrices of one type, either of which may be transposed first.
Tensor MatMul(const Tensor& a, const Tensor& b, Transposed a_form = Transposed::kNo,
              Transposed b_form = Transposed::kNo);

// x[T,K] weight[N,K]^T. A bf16 x may also meet an fp32 weight, which gives fp32.
inline Tensor Linear(const Tensor& x, const Tensor& weight) {
  return MatMul(x, weight, Transposed::kNo, Transposed::kYes);
}

// a[T,M]^T b[T,N]: the outer products of their rows, summed.
inline Tensor OuterSum(const Tensor& a, const Tensor& b) { return MatMul(a, b, Transposed::kYes); }

// The cosine between each row of a[T,D] and each row of b[E,D], in fp32; 0 for a row of zeros.
Tensor Cosines(const Tensor& a, const Tensor& b);

// Rows of the parameter table[V,D], chosen by the int32 ids[T].
Tensor Embed(const Tensor& table, const Tensor& ids);

}  // namespace starmoe
