#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

Device& CpuDevice();

// Standard normal, decided by `name`.
Tensor RandomTensor(std::string_view name, const Shape& shape);

// The largest difference, over the largest magnitude in `expected`.
double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected);

// Checks the tape's gradient of a random projection of function() with respect to each input,
// element by element, against central differences.
void ExpectGradientsMatch(std::vector<Tensor> inputs,
                          const std::function<Tensor(const std::vector<Tensor>&)>& function);

}  // namespace starmoe
