#include "routing/routers/gate_losses.h"

#include "engine/ops/linear.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

// [R,1]; differentiable at 0.
Tensor Lengths(const Tensor& x) { return Sqrt(Maximum(Sum(x * x, 1), 1e-24)); }

// [E,1]: the largest relative change of its entries that leaves a row nearer to itself than to any
// other.
Tensor LargestBlur(const Tensor& gate, const Tensor& others) {
  const Tensor squares = Sum(gate * gate, 1);
  const Tensor distances = squares + Reshape(squares, {1, gate.rows()}) - 2 * Linear(gate, gate);
  const Tensor nearest = Maximum(-Largest(Masked(-distances, others), 1), 0);
  return Sqrt(nearest) / (2 * Lengths(gate));
}

}  // namespace

Tensor OrthogonalityLoss(const Tensor& gate) {
  const Tensor overlap = Cosines(gate, gate) - Identity(gate.device(), gate.rows());
  return Mean(overlap * overlap);
}

Tensor ErcLoss(const Tensor& gate, const LayerExperts& experts, const Tensor& uniform,
               double alpha) {
  const int64_t count = gate.rows();
  if (count == 1) return 0 * Sum(gate);
  const Tensor own = Identity(gate.device(), count), others = 1 - own;
  const Tensor blurred = gate * (1 + LargestBlur(StopGradient(gate), others) * (2 * uniform - 1));
  const Tensor answers = Reshape(Lengths(experts.Project(blurred)), {count, count});
  const Tensor to_own = alpha * own * answers;
  return Mean(others *
              (Maximum(answers - Sum(to_own, 0), 0) + Maximum(answers - Sum(to_own, 1), 0)));
}

}  // namespace starmoe
