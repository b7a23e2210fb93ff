#pragma once

#include <functional>
#include <span>

#include "engine/base/random.h"
#include "engine/base/shape.h"

namespace starmoe {

// Fills a tensor's first values on the host, so that they are the same on every device.
using Initializer = std::function<void(const Random&, const Shape&, std::span<float>)>;

Initializer Constant(float value);
Initializer Normal(double deviation);

// Matrices whose rows are random directions, either independent or orthogonal to each other.
Initializer UnitRows();
Initializer OrthonormalRows();

}  // namespace starmoe
