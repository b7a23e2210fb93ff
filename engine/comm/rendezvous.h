#pragma once

#include <chrono>

#include "engine/backend/communicator.h"
#include "engine/config/node.h"

namespace starmoe {

using Seconds = std::chrono::duration<double>;

// Lets the ranks find each other through files in `folder`, which rank 0 empties first. They may
// start in any order, and whatever a dead run left there is ignored. Rejects ranks whose `settings`
// differ, and names those that do not come in time.
Rendezvous JoinRendezvous(const Mesh& mesh, const Path& folder, const ConfigNode& settings,
                          Seconds timeout);

// Formats ranks as "rank 3" or "ranks 1, 2".
std::string NameRanks(const std::vector<int64_t>& ranks);

}  // namespace starmoe
