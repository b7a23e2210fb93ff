#pragma once

#include <string>

namespace starmoe::cpu {

// The first interface in GLOO_SOCKET_IFNAME, which PyTorch defines as a list with commas. Empty if
// it names none.
std::string NamedInterface();

// The address at which other machines can reach this one: the one that leads to MASTER_ADDR, or
// else that of the first interface that is connected. Sends nothing.
std::string OutwardAddress();

}  // namespace starmoe::cpu
