#pragma once

#include <string>

namespace starmoe::cpu {

// The address at which other machines can reach this one: the one that leads to MASTER_ADDR, or
// else that of the first interface that is connected. Sends nothing.
std::string OutwardAddress();

}  // namespace starmoe::cpu
