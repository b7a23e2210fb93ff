#pragma once

#include <memory>

#include "engine/backend/communicator.h"

namespace starmoe::cpu {

// Connects over TCP. The ranks of one machine then use shared memory if they can. Rejects if the
// build has no Gloo.
std::unique_ptr<Communicator> NewGlooCommunicator(const Rendezvous& ranks);

}  // namespace starmoe::cpu
