#pragma once

#include <cstdint>
#include <functional>

namespace starmoe {

// Calls `work` for each index below `count`, on the caller's thread and `workers` - 1 more. Of
// several failures, that of the lowest index is thrown, so timing never picks the message.
void ShareAmongWorkers(int64_t count, int64_t workers, const std::function<void(int64_t)>& work);

}  // namespace starmoe
