#include "engine/ops/math.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "engine/base/error.h"
#include "engine/ops/stopped_values.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

void CheckSmall(const Tensor& x) {
  STARMOE_CHECK(x.dtype() == DType::kF32 && x.shape().size() <= 2,
                "expected an fp32 scalar, vector or matrix, but got {} {}", Name(x.dtype()),
                ToString(x.shape()));
}

Tensor Scalar(const Tensor& beside, double value) {
  return Tensor::Full(beside.device(), {}, static_cast<float>(value));
}

Tensor Compute(UnaryOp op, const Tensor& x) {
  CheckSmall(x);
  Tensor y = x.EmptyLike();
  x.backend().elementwise().Unary(op, x.view(), y.view());
  return y;
}

Tensor Compute(BinaryOp op, const Tensor& a, const Tensor& b) {
  CheckSmall(a);
  CheckSmall(b);
  const auto joint = [&](int64_t left, int64_t right) {
    STARMOE_CHECK(left == right || left == 1 || right == 1, "{} and {} do not broadcast",
                  ToString(a.shape()), ToString(b.shape()));
    return left == 1 ? right : left;
  };
  const Shape full = {joint(a.rows(), b.rows()), joint(a.cols(), b.cols())};
  const auto rank = std::max(std::ssize(a.shape()), std::ssize(b.shape()));
  Tensor y = Tensor::Empty(a.device(), Shape(full.end() - rank, full.end()));
  a.backend().elementwise().Binary(op, a.view(), b.view(), y.view());
  return y;
}

// Sums over the dimensions that `shape` lacks or has as 1: the reverse of a broadcast.
Tensor SumTo(const Tensor& x, const Shape& shape) {
  CheckSmall(x);
  if (ElementCount(shape) == x.size()) return x.Detached().Slice(0, shape);
  if (x.size() == 0) return Tensor::Full(x.device(), shape, 0);
  Tensor y = Tensor::Empty(x.device(), shape);
  x.backend().elementwise().Reduce(ReduceOp::kSum, x.view(), y.view());
  return y;
}

// `d_a` and `d_b` turn the output's gradient into each input's, before broadcasts are undone.
template <typename DA, typename DB>
Tensor Binary(BinaryOp op, const Tensor& a, const Tensor& b, const DA& d_a, const DB& d_b) {
  Tensor y = Compute(op, a, b);
  Record(y, {a.gradient(), b.gradient()}, [=](const Tensor& d_y) {
    if (a.gradient()) a.gradient()->Add(SumTo(d_a(d_y), a.shape()));
    if (b.gradient()) b.gradient()->Add(SumTo(d_b(d_y), b.shape()));
  });
  return y;
}

// Records an op of one input, whose gradient is d_x(d_y, y).
template <typename DX>
Tensor WithBackward(Tensor y, const Tensor& x, const DX& d_x) {
  Record(y, {x.gradient()},
         [to = x.gradient(), d_x, y](const Tensor& d_y) { to->Add(d_x(d_y, y)); });
  return y;
}

Shape ShapeWithout(int axis, const Tensor& x) {
  STARMOE_CHECK(x.shape().size() == 2 && (axis == 0 || axis == 1), "axis {} of {}", axis,
                ToString(x.shape()));
  return axis == 0 ? Shape{1, x.cols()} : Shape{x.rows(), 1};
}

Tensor Reduced(const Tensor& x, const Shape& shape) {
  return WithBackward(SumTo(x, shape), x, [full = x.shape()](const Tensor& d_y, const Tensor&) {
    return Tensor::Full(d_y.device(), full, 0) + d_y;
  });
}

Tensor ComputeScan(Scan scan, const Tensor& x) {
  CheckSmall(x);
  Tensor y = x.EmptyLike();
  x.backend().elementwise().CumulativeSum(scan, x.view(), y.view());
  return y;
}

// Returns the softmax and the log-sum-exp.
std::pair<Tensor, Tensor> ComputeSoftmax(const Tensor& x) {
  CheckSmall(x);
  const Tensor y = x.EmptyLike(), log_sum_exp = Tensor::Empty(x.device(), {x.rows(), 1});
  x.backend().elementwise().Softmax(x.view(), y.view(), log_sum_exp.view());
  return {y, log_sum_exp};
}

}  // namespace

Tensor Identity(Device& device, int64_t size) {
  Tensor identity = Tensor::Full(device, {size, size}, 0);
  const View diagonal = {identity.view().data, DType::kF32, size, 1, size + 1};
  device.backend().elementwise().Copy(Tensor::Full(device, {size, 1}, 1).view(), diagonal,
                                      Write::kReplace);
  return identity;
}

Tensor Cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor y = Tensor::Empty(x.device(), x.shape(), dtype);
  y.Assign(x.Detached());
  Record(y, {x.gradient()}, [to = x.gradient()](Tensor d_y) { to->Add(std::move(d_y)); });
  return y;
}

Tensor Reshape(const Tensor& x, Shape shape) {
  STARMOE_CHECK(ElementCount(shape) == x.size(), "{} as {}", ToString(x.shape()), ToString(shape));
  return WithBackward(
      x.Detached().Slice(0, std::move(shape)), x,
      [old = x.shape()](const Tensor& d_y, const Tensor&) { return d_y.Slice(0, old); });
}

Tensor StopGradient(const Tensor& x) { return StoppedValues::Hold(x.Detached()); }

Tensor operator+(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) {
    return Binary(BinaryOp::kAdd, a, b, std::identity(), std::identity());
  }
  STARMOE_CHECK(a.dtype() == b.dtype(), "{} + {}", Name(a.dtype()), Name(b.dtype()));
  Tensor y = a.EmptyLike();
  a.backend().elementwise().Add(a.view(), b.view(), y.view());
  RecordSum(y, a, b);
  return y;
}

Tensor operator-(const Tensor& a, const Tensor& b) {
  return Binary(BinaryOp::kSubtract, a, b, std::identity(), [](const Tensor& d) { return -d; });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return Binary(
      BinaryOp::kMultiply, a, b, [b](const Tensor& d) { return d * b; },
      [a](const Tensor& d) { return d * a; });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  return Binary(
      BinaryOp::kDivide, a, b, [b](const Tensor& d) { return d / b; },
      [a, b](const Tensor& d) { return -(d / b * (a / b)); });
}

Tensor operator+(const Tensor& a, double b) { return a + Scalar(a, b); }
Tensor operator+(double a, const Tensor& b) { return b + a; }
Tensor operator-(const Tensor& a) { return a * -1.0; }
Tensor operator-(const Tensor& a, double b) { return a - Scalar(a, b); }
Tensor operator-(double a, const Tensor& b) { return Scalar(b, a) - b; }
Tensor operator*(const Tensor& a, double b) { return a * Scalar(a, b); }
Tensor operator*(double a, const Tensor& b) { return b * a; }
Tensor operator/(const Tensor& a, double b) { return a / Scalar(a, b); }
Tensor operator/(double a, const Tensor& b) { return Scalar(b, a) / b; }

Tensor Maximum(const Tensor& x, double floor) {
  const Tensor bound = Scalar(x, floor);
  return WithBackward(Compute(BinaryOp::kMaximum, x, bound), x,
                      [bound](const Tensor& d, const Tensor& y) { return d * Greater(y, bound); });
}

Tensor Minimum(const Tensor& x, double ceiling) { return -Maximum(-x, -ceiling); }

Tensor Greater(const Tensor& a, const Tensor& b) { return Compute(BinaryOp::kGreater, a, b); }
Tensor Greater(const Tensor& a, double b) { return Greater(a, Scalar(a, b)); }

Tensor Masked(const Tensor& x, const Tensor& mask) { return x + (mask - 1) * 1e30; }

Tensor Exp(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kExp, x), x,
                      [](const Tensor& d, const Tensor& y) { return d * y; });
}

Tensor Log(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kLog, x), x,
                      [x](const Tensor& d, const Tensor&) { return d / x; });
}

Tensor Sqrt(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kSqrt, x), x,
                      [](const Tensor& d, const Tensor& y) { return d / (2 * y); });
}

Tensor Sigmoid(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kSigmoid, x), x,
                      [](const Tensor& d, const Tensor& y) { return d * y * (1 - y); });
}

Tensor LogSigmoid(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kLogSigmoid, x), x,
                      [x](const Tensor& d, const Tensor&) { return d * Sigmoid(-1 * x); });
}

Tensor NormalCdf(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kNormalCdf, x), x, [x](const Tensor& d, const Tensor&) {
    return d * Exp(-0.5 * x * x) / std::sqrt(2 * std::numbers::pi);
  });
}

Tensor Tanh(const Tensor& x) {
  return WithBackward(Compute(UnaryOp::kTanh, x), x,
                      [](const Tensor& d, const Tensor& y) { return d * (1 - y * y); });
}

Tensor Abs(const Tensor& x) { return x * (Greater(x, 0) - Greater(Scalar(x, 0), x)); }

Tensor Lerp(const Tensor& from, const Tensor& to, const Tensor& weight) {
  // This form gives exactly `to` at a weight of 1.
  const Tensor kept = (1 - weight) * from;
  return kept + weight * to;
}

Tensor Sum(const Tensor& x) { return Reduced(x, {}); }

Tensor Sum(const Tensor& x, int axis) { return Reduced(x, ShapeWithout(axis, x)); }

Tensor Mean(const Tensor& x) { return Sum(x) / static_cast<double>(x.size()); }

Tensor Mean(const Tensor& x, int axis) {
  const Tensor sum = Sum(x, axis);
  return sum / static_cast<double>(x.shape()[axis]);
}

Tensor Largest(const Tensor& x, int axis) {
  CheckSmall(x);
  Tensor y = Tensor::Empty(x.device(), ShapeWithout(axis, x));
  x.backend().elementwise().Reduce(ReduceOp::kMax, x.view(), y.view());
  return WithBackward(y, x, [x, axis](const Tensor& d, const Tensor& largest) {
    const Tensor is_largest = 1 - Greater(largest, x);
    return is_largest * (d / Sum(is_largest, axis));
  });
}

Tensor CumulativeSum(const Tensor& x, int axis) {
  ShapeWithout(axis, x);
  return WithBackward(
      ComputeScan({axis, /*reversed=*/false}, x), x,
      [axis](const Tensor& d, const Tensor&) { return ComputeScan({axis, /*reversed=*/true}, d); });
}

Tensor Softmax(const Tensor& x) {
  return WithBackward(ComputeSoftmax(x).first, x, [](const Tensor& d, const Tensor& y) {
    return y * (d - SumTo(d * y, y.shape().size() == 2 ? Shape{y.rows(), 1} : Shape{}));
  });
}

Tensor LogSumExp(const Tensor& x) {
  STARMOE_CHECK(x.shape().size() == 2, "{} is not a matrix", ToString(x.shape()));
  const auto [softmax, y] = ComputeSoftmax(x);
  return WithBackward(y, x, [p = softmax](const Tensor& d, const Tensor&) { return d * p; });
}

Tensor NormalizeRows(const Tensor& x) { return x / Sqrt(Maximum(Sum(x * x, 1), 1e-24)); }

Tensor Tril(const Tensor& x) {
  CheckSmall(x);
  const Tensor y = x.EmptyLike();
  x.backend().elementwise().Tril(x.view(), y.view());
  return WithBackward(y, x, [](const Tensor& d, const Tensor&) { return Tril(d); });
}

Tensor TopKMask(const Tensor& scores, int64_t k) {
  STARMOE_CHECK(scores.dtype() == DType::kF32 && k >= 1 && k <= scores.cols(), "top {} of {} {}", k,
                Name(scores.dtype()), ToString(scores.shape()));
  Tensor mask = scores.EmptyLike();
  scores.backend().routing().TopK(scores.view(), k, mask.view());
  return mask;
}

Tensor TopKMaskOfColumns(const Tensor& scores, int64_t k) {
  STARMOE_CHECK(scores.dtype() == DType::kF32 && k >= 1 && k <= scores.rows(), "top {} of {} {}", k,
                Name(scores.dtype()), ToString(scores.shape()));
  Tensor mask = scores.EmptyLike();
  scores.backend().routing().TopKOfColumns(scores.view(), k, mask.view());
  return mask;
}

}  // namespace starmoe
