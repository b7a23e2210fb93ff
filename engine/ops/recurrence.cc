#include "engine/ops/recurrence.h"

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

DeltaRuleInputs DeltaInputsOf(const Tensor& qkv, const Tensor& rate, const Tensor& log_decay,
                              const DeltaHeads& n) {
  const View all = qkv.view();
  return {{all.Columns(0, n.key_width()), all.Columns(n.key_width(), n.key_width()),
           all.Columns(2 * n.key_width(), n.value_width())},
          rate.view(),
          log_decay.view()};
}

}  // namespace

Tensor CausalConvolution(const Tensor& x, const Tensor& weight, const Tensor& positions) {
  STARMOE_CHECK(
      x.dtype() == DType::kF32 && weight.rows() == x.cols() && positions.size() == x.rows(),
      "a filter of {} for {}", ToString(weight.shape()), ToString(x.shape()));
  Tensor y = x.EmptyLike();
  x.backend().recurrence().Convolution(x.view(), weight.view(), positions.view(), y.view());
  Record(y, {x.gradient(), weight.gradient()}, [x, weight, positions](const Tensor& d_y) {
    Tensor d_x = x.EmptyLike(), d_weight = Tensor::Full(x.device(), weight.shape(), 0);
    x.backend().recurrence().ConvolutionBackward(x.view(), weight.view(), positions.view(),
                                                 d_y.view(), d_x.view(), d_weight.view());
    if (x.gradient()) x.gradient()->Add(std::move(d_x));
    if (weight.gradient()) weight.gradient()->Add(std::move(d_weight));
  });
  return y;
}

Tensor DeltaRule(const Tensor& qkv, const Tensor& rate, const Tensor& log_decay,
                 const DeltaHeads& heads, int64_t sequences, const Tensor& positions,
                 const Tensor& state) {
  const int64_t rows = qkv.rows();
  STARMOE_CHECK(qkv.dtype() == DType::kF32 && qkv.cols() == heads.packed_width() &&
                rows % sequences == 0 && positions.size() == rows &&
                rate.shape() == (Shape{rows, heads.value_heads}) &&
                log_decay.shape() == rate.shape());
  STARMOE_CHECK(!state || Tape::Current() == nullptr);
  const DeltaRuleShape shape{sequences,     rows / sequences, heads.key_heads, heads.value_heads,
                             heads.key_dim, heads.value_dim,  positions.view()};
  const Tensor saved = Tensor::Empty(qkv.device(), {rows, heads.value_width()}),
               errors = saved.EmptyLike();
  qkv.backend().recurrence().DeltaRule(shape, DeltaInputsOf(qkv, rate, log_decay, heads),
                                       ViewOrNull(state), saved.view(), errors.view());
  Tensor out = saved;
  // `shape` only views the positions, so they are captured too.
  Record(out, {qkv.gradient(), rate.gradient(), log_decay.gradient()},
         [=, viewed = positions](const Tensor& d_out) {
           Tensor d_qkv = qkv.EmptyLike(), d_rate = rate.EmptyLike(),
                  d_log_decay = rate.EmptyLike();
           qkv.backend().recurrence().DeltaRuleBackward(
               shape, DeltaInputsOf(qkv, rate, log_decay, heads), saved.view(), errors.view(),
               d_out.view(), DeltaInputsOf(d_qkv, d_rate, d_log_decay, heads));
           if (qkv.gradient()) qkv.gradient()->Add(std::move(d_qkv));
           if (rate.gradient()) rate.gradient()->Add(std::move(d_rate));
           if (log_decay.gradient()) log_decay.gradient()->Add(std::move(d_log_decay));
         });
  return out;
}

}  // namespace starmoe
