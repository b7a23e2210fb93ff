#pragma once

// Small differentiable ops, from which a router is composed without a backward pass or a kernel of
// its own. They take fp32 tensors of at most two dimensions, and broadcast as NumPy does.

#include "engine/ops/epilogue.h"  // Gelu(x) is one of these ops too.
#include "engine/ops/rearrange.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

Tensor Identity(Device& device, int64_t size);

Tensor Cast(const Tensor& x, DType dtype);  // Between fp32 and bf16.
Tensor Reshape(const Tensor& x, Shape shape);
Tensor StopGradient(const Tensor& x);

Tensor operator+(const Tensor& a, const Tensor& b);  // Also in bf16, for equal shapes.
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);

Tensor operator+(const Tensor& a, double b);
Tensor operator+(double a, const Tensor& b);
Tensor operator-(const Tensor& a);
Tensor operator-(const Tensor& a, double b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(const Tensor& a, double b);
Tensor operator*(double a, const Tensor& b);
Tensor operator/(const Tensor& a, double b);
Tensor operator/(double a, const Tensor& b);

// On a tie the gradient goes to `floor`, so Maximum(x, 0) is ReLU as PyTorch has it.
Tensor Maximum(const Tensor& x, double floor);
Tensor Minimum(const Tensor& x, double ceiling);

// 1 where a > b, else 0. No gradient.
Tensor Greater(const Tensor& a, const Tensor& b);
Tensor Greater(const Tensor& a, double b);

// x where the mask is 1, and where it is 0 a value below every score, whose softmax is 0.
Tensor Masked(const Tensor& x, const Tensor& mask);

Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
Tensor Sqrt(const Tensor& x);
Tensor Sigmoid(const Tensor& x);
Tensor LogSigmoid(const Tensor& x);  // Accurate where the sigmoid underflows.
Tensor NormalCdf(const Tensor& x);
Tensor Tanh(const Tensor& x);
Tensor Abs(const Tensor& x);

// from + weight * (to - from)
Tensor Lerp(const Tensor& from, const Tensor& to, const Tensor& weight);

// These reduce all of x; or x[R,C] along axis 0, giving [1,C], or axis 1, giving [R,1].
Tensor Sum(const Tensor& x);
Tensor Sum(const Tensor& x, int axis);
Tensor Mean(const Tensor& x);
Tensor Mean(const Tensor& x, int axis);
Tensor Largest(const Tensor& x, int axis);  // Equal values share the gradient.

// The running sums of x[R,C], down each column (axis 0) or along each row (axis 1).
Tensor CumulativeSum(const Tensor& x, int axis);

// These work on each row.
Tensor Softmax(const Tensor& x);
Tensor LogSumExp(const Tensor& x);  // [R,1]
Tensor NormalizeRows(const Tensor& x);

// [T,E], with 1 at each row's k highest scores. Ties go to the lower index. No gradient.
Tensor TopKMask(const Tensor& scores, int64_t k);

// The mask of each column's, that is each expert's, k highest scores.
Tensor TopKMaskOfColumns(const Tensor& scores, int64_t k);

// Keeps the diagonal and what lies below it.
Tensor Tril(const Tensor& x);

}  // namespace starmoe
