#include "tests/support/tensors.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/random.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

Device& CpuDevice() {
  static Device device(NewCpuBackend());
  return device;
}

Tensor RandomTensor(std::string_view name, const Shape& shape) {
  const Random random(0, name);
  std::vector<float> values(ElementCount(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = random.Normal(i);
  return Tensor::FromFloats(CpuDevice(), shape, values);
}

double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  if (actual.size() != expected.size()) return HUGE_VAL;
  double difference = 0, scale = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(actual[i]) || !std::isfinite(expected[i])) return HUGE_VAL;
    difference = std::max<double>(difference, std::abs(actual[i] - expected[i]));
    scale = std::max<double>(scale, std::abs(expected[i]));
  }
  return difference == 0 ? 0 : difference / scale;
}

void ExpectGradientsMatch(std::vector<Tensor> inputs,
                          const std::function<Tensor(const std::vector<Tensor>&)>& function) {
  for (Tensor& input : inputs) input.set_gradient(std::make_shared<Gradient>(input));
  const Tensor direction = RandomTensor("direction", function(inputs).shape());
  {
    Tape tape;
    Minimize(function(inputs) * direction);
    tape.Backward();
  }
  const std::vector<float> weights = direction.ToFloats();
  for (size_t which = 0; which < inputs.size(); ++which) {
    const Tensor& input = inputs[which];
    std::vector<float> values = input.ToFloats(), differences;
    for (float& value : values) {
      constexpr float kStep = 0x1p-8F;
      const float centre = value;
      const auto objective_at = [&](float moved) {
        value = moved;
        input.Upload(values);
        const std::vector<float> y = function(inputs).ToFloats();
        return std::inner_product(y.begin(), y.end(), weights.begin(), 0.0);
      };
      differences.push_back((objective_at(centre + kStep) - objective_at(centre - kStep)) /
                            (2 * kStep));
      value = centre;
    }
    input.Upload(values);
    const Tensor gradient = input.gradient()->Take();
    ASSERT_TRUE(gradient) << "input " << which << " got no gradient";
    EXPECT_LT(RelativeError(gradient.ToFloats(), differences), 2e-3) << "input " << which;
  }
}

}  // namespace starmoe
