#include <gmock/gmock.h>

#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

// Values of 1 and 3 in turn have a mean of 2, and a deviation just above 1.
SpikeGuard GuardAfter(int steps) {
  SpikeGuard guard;
  for (int step = 0; step < steps; ++step) {
    EXPECT_FALSE(guard.RecordAndJudge(1 + 2 * (step % 2), 10 + 20 * (step % 2)));
  }
  return guard;
}

TEST(Spikes, AreSixDeviationsAboveTheMeanOfAtLeast64Steps) {
  EXPECT_FALSE(GuardAfter(63).RecordAndJudge(1e6, 1e6));
  EXPECT_FALSE(GuardAfter(64).RecordAndJudge(8, 80));
  EXPECT_TRUE(GuardAfter(64).RecordAndJudge(8.1, 20));
  EXPECT_TRUE(GuardAfter(64).RecordAndJudge(2, 81));
}

TEST(Spikes, CountFor128Steps) {
  for (const int later : {127, 128}) {
    SpikeGuard guard = GuardAfter(64);
    guard.RecordAndJudge(1000, 20);
    for (int step = 0; step < later; ++step) guard.RecordAndJudge(1 + 2 * (step % 2), 20);
    EXPECT_EQ(guard.RecordAndJudge(20, 20), later == 128);
  }
}

TEST(Spikes, ASkippedStepChangesNoWeightAndNoRouterState) {
  for (const bool skips : {false, true}) {
    TinyModel tiny({fmt::format("optimizer.skip_spikes={}", skips), "train.steps=100",
                    "model.moe.router.bias_rate=0.01"});
    tiny.Train(64);
    tiny.Set("norm", std::vector<float>(32, 50));
    const HostTensors before = tiny.Stored();
    tiny.Train(1);
    for (const auto& [name, values] : tiny.Stored())
      EXPECT_EQ(values == before.at(name), skips) << name;
  }
}

}  // namespace
}  // namespace starmoe
