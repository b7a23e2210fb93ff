#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "engine/backend/communicator.h"
#include "tests/support/program.h"
#include "tests/support/tiny_model.h"

namespace starmoe {

// Returns the arguments that make `train` start this many local ranks.
Arguments On(int ranks, int expert_ranks = 1);

// Returns shell text that sets the variables that torchrun would.
std::string AsRank(int rank, int ranks);

// Every tensor of a run's newest checkpoint, whole.
HostTensors SavedTensors(const Path& run);

// Polls for up to a minute.
void AwaitOrFail(const std::function<bool()>& done);

// Runs `work` as each rank at once, on threads that Gloo can connect. Unless they are `apart`, as
// on several machines, they share memory.
void OnThreads(int ranks, int expert_ranks, const std::function<void(const Rendezvous&)>& work,
               bool apart = false);

class WithRanks : public testing::Test {
 protected:
  // Expects every tensor and every metric to agree within 1e-5 of its size.
  void ExpectSameRun(const std::string& run, const std::string& reference) const;

  Workspace work;
};

}  // namespace starmoe
