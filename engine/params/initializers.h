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

// These two make each row a random direction: independent, or orthogonal to the others.
Initializer UnitRows();
Initializer OrthonormalRows();

}  // namespace starmoe
