#include "routing/core/trials.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engine/base/random.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "routing/core/route_driver.h"

namespace starmoe {
namespace {

// [T,E]: the weights of the selected pairs, and 0 elsewhere.
Tensor GatesOf(const Routing& routing) { return routing.selection.mask * routing.weights; }

// [T,1]: 1 for a token whose gates differ by more than rounding.
Tensor Differing(const Tensor& gates, const Tensor& expected) {
  const Tensor gap = gates - expected;
  return Greater(Sum(gap * gap, 1), 1e-8 * Sum(expected * expected, 1));
}

}  // namespace

TrialBatch::TrialBatch(const RouterSetup& setup, int64_t sequences, int64_t length, uint64_t seed)
    : length(length), ids(sequences * length), x(ids.size() * setup.width) {
  const Random of_ids(seed, "trial ids"), of_inputs(seed, "trial inputs");
  for (size_t t = 0; t < ids.size(); ++t)
    ids[t] = static_cast<int32_t>(of_ids.Bits(t) % setup.vocab_size);
  for (size_t i = 0; i < x.size(); ++i) x[i] = of_inputs.Normal(i);
}

Tokens TrialBatch::On(Device& device, int64_t padding) const {
  const int64_t count = std::ssize(ids), rows_each = length + padding;
  std::vector<int32_t> padded(count / length * rows_each);
  for (int64_t t = 0; t < count; ++t) padded[t / length * rows_each + t % length] = ids[t];
  return {Tensor::FromFloats(device, {count, std::ssize(x) / count}, x),
          Sequences(device, padded, rows_each, std::vector(count / length, length)),
          Purpose::kEvaluation,
          /*seed=*/0,
          /*layer=*/0,
          /*first_sample=*/0};
}

// A large tensor of large values would saturate the gates.
void ScatterWeights(const Parameters& parameters, uint64_t seed) {
  for (const Parameters::Member& member : parameters.declared()) {
    if (member.info.is_state) continue;
    const Random random(seed, member.info.name);
    const float deviation = std::min(0.5F, 1 / std::sqrt(static_cast<float>(member.value.cols())));
    std::vector<float> values(member.value.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = deviation * random.Normal(i);
    member.value.Upload(values);
  }
}

bool AreClose(const Tensor& actual, const Tensor& expected) {
  const Tensor error = actual - expected;
  return Sum(error * error).Item() <= 1e-10 * Sum(expected * expected).Item();
}

bool HasGate(const Router& router, const Tensor& gate) {
  const Tensor own = router.LinearGate();
  return own && AreClose(own, gate);
}

Routing RouteAlone(Router& router, const Tokens& tokens) {
  const NoTape no_tape;
  return RouteDriver::ForEvaluation().Route(0, router, tokens.x, tokens.sequences);
}

// The tokens that stay are the first half of the middle sequence.
bool LooksAhead(std::span<const std::unique_ptr<Router>> layers, Device& device) {
  constexpr int64_t kLength = 16, kKept = kLength / 2;
  const RouterSetup& n = layers[0]->setup();
  const TrialBatch first(n, /*sequences=*/3, kLength, /*seed=*/0);
  TrialBatch second(n, /*sequences=*/3, kLength, /*seed=*/1);
  std::copy_n(&first.ids[kLength], kKept, &second.ids[kLength]);
  std::copy_n(&first.x[kLength * n.width], kKept * n.width, &second.x[kLength * n.width]);
  const auto gates_of = [&](const Tokens& tokens) {
    const NoTape no_tape;
    RouteDriver driver = RouteDriver::ForEvaluation();
    std::vector<Tensor> gates;
    for (const auto& router : layers)
      gates.push_back(
          GatesOf(driver.Route(std::ssize(gates), *router, tokens.x, tokens.sequences)));
    return SliceRows(Concatenate(gates, 1), kLength, kKept);
  };
  return Sum(Differing(gates_of(second.On(device)), gates_of(first.On(device)))).Item() > 0;
}

int64_t TokensRoutedOtherwise(const Routing& routing, const Routing& expected) {
  return static_cast<int64_t>(Sum(Differing(GatesOf(routing), GatesOf(expected))).Item());
}

}  // namespace starmoe
