#include "engine/ops/gates.h"

#include "engine/base/error.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

SoftmaxGates ComputeGates(const Tensor& scores, const TopKRule& rule, const Tensor& mask) {
  const int64_t experts = scores.cols();
  STARMOE_CHECK(
      scores.dtype() == DType::kF32 && scores.shape() == mask.shape() && rule.k <= experts,
      "top {} of {} {}", rule.k, Name(scores.dtype()), ToString(scores.shape()));
  const Tensor sums = Tensor::Empty(scores.device(), {2, experts});
  SoftmaxGates gates{rule,
                     scores,
                     mask,
                     scores.EmptyLike(),
                     sums.Slice(0, {1, experts}),
                     sums.Slice(experts, {1, experts})};
  scores.backend().gate().SelectTopK(rule, scores.view(), mask.view(), gates.weights.view(),
                                     sums.view());
  return gates;
}

}  // namespace

SoftmaxGates SoftmaxGates::Select(const Tensor& scores, const TopKRule& rule) {
  STARMOE_CHECK(rule.k >= 1);
  return ComputeGates(scores, rule, scores.EmptyLike());
}

SoftmaxGates SoftmaxGates::OnTape(const Tensor& new_scores) const {
  SoftmaxGates gates = AreOf(new_scores, mask)
                           ? *this
                           : ComputeGates(new_scores, {0, rule.normalized, rule.sum_scale}, mask);
  NoteUse(new_scores.gradient());
  if (Tape::Current() == nullptr || !new_scores.gradient()) return gates;
  for (Tensor* output : {&gates.weights, &gates.probability_sums})
    output->set_gradient(std::make_shared<Gradient>(*output));
  Tape::Current()->Push([gates, to = new_scores.gradient()] {
    const Tensor d_weights = gates.weights.gradient()->Take(),
                 d_sums = gates.probability_sums.gradient()->Take();
    if (!d_weights && !d_sums) return;
    const Gradient::Slot d_scores = to->Open();
    gates.scores.backend().gate().SelectTopKBackward(
        gates.rule, gates.scores.view(), gates.weights.view(), ViewOrNull(d_weights),
        ViewOrNull(d_sums), d_scores.view, d_scores.write);
  });
  return gates;
}

bool SoftmaxGates::AreOf(const Tensor& some_scores, const Tensor& some_mask) const {
  return scores && scores.IsSameAs(some_scores) && scores.gradient() == some_scores.gradient() &&
         mask.IsSameAs(some_mask);
}

Tensor CountAbove(const Tensor& positions, int64_t bins) {
  STARMOE_CHECK(positions.dtype() == DType::kF32 && bins >= 1);
  KeepGradients::Check(positions, "CountAbove", "it belongs in Observe");
  Tensor counts = Tensor::Empty(positions.device(), {positions.cols(), bins});
  positions.backend().routing().CountAbove(positions.view(), counts.view());
  return counts;
}

Tensor HebbianSums(const Tensor& x, const Tensor& basis) {
  STARMOE_CHECK(x.cols() == basis.cols(), "a basis of {} for {}", ToString(basis.shape()),
                ToString(x.shape()));
  for (const Tensor* input : {&x, &basis})
    KeepGradients::Check(*input, "HebbianSums", "OuterSum and Linear keep it");
  if (!x.device().fusions().hebbian) {
    const Tensor wide = Cast(StopGradient(x), DType::kF32);
    return OuterSum(Linear(wide, StopGradient(basis)), wide);
  }
  Tensor sums = basis.EmptyLike();
  x.backend().gate().HebbianSums(x.view(), basis.view(), sums.view());
  return sums;
}

Tensor HebbianUpdate(const HebbianStep& step, const Tensor& sums, const Tensor& basis) {
  STARMOE_CHECK(sums.shape() == basis.shape(), "sums of {} for a basis of {}",
                ToString(sums.shape()), ToString(basis.shape()));
  for (const Tensor* input : {&sums, &basis})
    KeepGradients::Check(*input, "HebbianUpdate", "it belongs in an update");
  if (!basis.device().fusions().hebbian) {
    const NoTape no_tape;
    const Tensor hebb = step.share * sums;
    Tensor change = hebb - MatMul(Tril(Linear(hebb, basis)), basis);
    if (step.scale_free)
      change = change / Maximum(Sum(hebb * basis, 1), HebbianStep::kLeastVariance);
    return NormalizeRows(basis + step.rate * change);
  }
  Tensor next = basis.EmptyLike();
  basis.backend().gate().HebbianUpdate(step, sums.view(), basis.view(), next.view());
  return next;
}

}  // namespace starmoe
