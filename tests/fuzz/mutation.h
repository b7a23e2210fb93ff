#pragma once

#include <cstdint>
#include <string>

namespace starmoe {

// One seeded change. JSON mostly stays JSON, with one value dropped or made awkward, since changed
// bytes seldom get past its parser.
std::string Mutate(std::string bytes, uint64_t seed);

}  // namespace starmoe
