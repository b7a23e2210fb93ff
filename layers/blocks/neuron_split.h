#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/base/random.h"

namespace starmoe {

// Divides a dense layer's neurons, which are the rows of up[N, width], into equal groups that point
// in like directions, by balanced k-means. Returns them group by group, in order within each.
std::vector<int64_t> GroupNeurons(std::span<const float> up, int64_t width, int64_t groups,
                                  const Random& random);

}  // namespace starmoe
