#include "engine/ops/pointwise.h"

#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

// The kernel always writes both gradients, so one that nobody wants still needs a home.
std::shared_ptr<Gradient> GradientOrSink(const Tensor& x) {
  return x.gradient() ? x.gradient() : std::make_shared<Gradient>(x);
}

Tensor ColumnsOf(const Tensor& x, int64_t first, int64_t count) {
  Tensor part = Tensor::Empty(x.device(), {x.rows(), count}, x.dtype());
  x.backend().elementwise().Copy(x.view().Columns(first, count), part.view(), Write::kReplace);
  return part;
}

Tensor WithColumns(Tensor x, int64_t first, const Tensor& part) {
  x = Writable(std::move(x));
  x.backend().elementwise().Copy(part.view(), x.view().Columns(first, part.cols()),
                                 Write::kReplace);
  return x;
}

}  // namespace

Tensor RmsNorm(const Tensor& x, const Tensor& weight, float eps) {
  return AddRmsNorm(x, {}, weight, eps).normed;
}

NormedSum AddRmsNorm(const Tensor& a, const Tensor& b, const Tensor& weight, float eps) {
  STARMOE_CHECK(weight.shape() == Shape{a.cols()} && weight.dtype() == DType::kF32,
                "a weight of {} for {}", ToString(weight.shape()), ToString(a.shape()));
  Tensor x = b ? a.EmptyLike() : a, y = a.EmptyLike();
  const Tensor inverse_rms = Tensor::Empty(x.device(), {x.rows(), 1});
  NormKernels& norm = x.backend().norm();
  if (b) {
    STARMOE_CHECK(a.shape() == b.shape() && a.dtype() == b.dtype());
    norm.AddRmsNorm(a.view(), b.view(), x.view(), weight.view(), eps, y.view(), inverse_rms.view());
    RecordSum(x, a, b);
  } else {
    norm.RmsNorm(x.view(), weight.view(), eps, y.view(), inverse_rms.view());
  }
  Record(y, {x.gradient(), weight.gradient()}, [x, weight, inverse_rms](const Tensor& d_y) {
    const auto to_x = GradientOrSink(x), to_weight = GradientOrSink(weight);
    const Gradient::Slot d_x = to_x->Open();
    x.backend().norm().RmsNormBackward(x.view(), weight.view(), inverse_rms.view(), d_y.view(),
                                       d_x.view, d_x.write, to_weight->OpenForAdding());
  });
  return {x, y};
}

Tensor RmsNormColumns(Tensor x, int64_t first, int64_t count, const Tensor& weight, float eps) {
  STARMOE_CHECK(first + count <= x.cols() && count % weight.size() == 0,
                "a weight of {} for {} columns of {}", ToString(weight.shape()), count,
                ToString(x.shape()));
  const auto runs = [width = weight.size()](const Tensor& part) {
    return part.Slice(0, {part.size() / width, width}).view();
  };
  const std::shared_ptr<Gradient> to = GradientOrSink(x);
  const Tensor part = ColumnsOf(x, first, count), normed = part.EmptyLike();
  const Tensor inverse_rms = Tensor::Empty(x.device(), {runs(part).rows, 1});
  x.backend().norm().RmsNorm(runs(part), weight.view(), eps, runs(normed), inverse_rms.view());
  Tensor y = WithColumns(std::move(x), first, normed);
  Record(y, {to, weight.gradient()}, [=](Tensor d_y) {
    const Tensor d_normed = ColumnsOf(d_y, first, count), d_part = part.EmptyLike();
    const auto to_weight = GradientOrSink(weight);
    part.backend().norm().RmsNormBackward(runs(part), weight.view(), inverse_rms.view(),
                                          runs(d_normed), runs(d_part), Write::kReplace,
                                          to_weight->OpenForAdding());
    to->Add(WithColumns(std::move(d_y), first, d_part));
  });
  return y;
}

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, float eps) {
  STARMOE_CHECK(weight.shape() == Shape{x.cols()} && bias.shape() == weight.shape() &&
                    weight.dtype() == DType::kF32 && bias.dtype() == DType::kF32,
                "a weight of {} for {}", ToString(weight.shape()), ToString(x.shape()));
  Tensor y = x.EmptyLike();
  const Tensor moments = Tensor::Empty(x.device(), {x.rows(), 2});
  x.backend().norm().LayerNorm(x.view(), weight.view(), bias.view(), eps, y.view(), moments.view());
  Record(y, {x.gradient(), weight.gradient(), bias.gradient()}, [=](const Tensor& d_y) {
    const auto to_x = GradientOrSink(x), to_weight = GradientOrSink(weight),
               to_bias = GradientOrSink(bias);
    const Gradient::Slot d_x = to_x->Open();
    x.backend().norm().LayerNormBackward(x.view(), weight.view(), moments.view(), d_y.view(),
                                         d_x.view, d_x.write, to_weight->OpenForAdding(),
                                         to_bias->OpenForAdding());
  });
  return y;
}

Tensor GatedUnit(const Tensor& gate_up, const Glu& glu, const Tensor& used_rows) {
  STARMOE_CHECK(gate_up.cols() % 2 == 0, "{} has no two halves", ToString(gate_up.shape()));
  Tensor y = Tensor::Empty(gate_up.device(), {gate_up.rows(), gate_up.cols() / 2}, gate_up.dtype());
  gate_up.backend().elementwise().GatedUnit(glu, gate_up.view(), y.view(), ViewOrNull(used_rows));
  Record(y, {gate_up.gradient()}, [gate_up, glu, used_rows](const Tensor& d_y) {
    Tensor d_x = gate_up.ReuseOrAllocate();
    d_y.backend().elementwise().GatedUnitBackward(glu, gate_up.view(), d_y.view(), d_x.view(),
                                                  ViewOrNull(used_rows));
    gate_up.gradient()->Add(std::move(d_x));
  });
  return y;
}

Tensor Scaled(const Tensor& x, double factor) {
  return factor == 1 ? x : Cast(Cast(x, DType::kF32) * factor, x.dtype());
}

Tensor Scaled(const Tensor& x, const Tensor& factor) {
  return Cast(Cast(x, DType::kF32) * factor, x.dtype());
}

}  // namespace starmoe
