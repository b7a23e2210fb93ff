#include "engine/base/random.h"

#include <cmath>
#include <numbers>

#include "engine/base/hash.h"

namespace starmoe {

Random::Random(uint64_t seed, std::string_view name, uint64_t step)
    : key_(Hash(name, seed)), step_(step) {}

float Random::Normal(uint64_t index) const {
  const uint64_t bits = Bits(index);
  const float radius = std::sqrt(-2 * std::log(ToUnit(bits)));
  return radius * std::cos(2 * std::numbers::pi_v<float> * ToUnit(bits >> 32));
}

}  // namespace starmoe
