#include "engine/base/random.h"

#include "engine/base/hash.h"

namespace starmoe {

Random::Random(uint64_t seed, std::string_view name, uint64_t step)
    : key_(Hash(name, seed)), step_(step) {}

}  // namespace starmoe
