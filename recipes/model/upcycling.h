#pragma once

#include <vector>

#include "recipes/model/stored_model.h"

namespace starmoe {

// Fills this rank's part of a layer's experts, which are among `parts`, from the parent's dense
// layer. If the experts differ, returns a linear gate [E,D] that suits them.
std::vector<float> Upcycle(const StoredModel& stored, int64_t layer, const MoeConfig& moe,
                           const NamedParts& parts);

}  // namespace starmoe
