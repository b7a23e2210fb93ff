// Several ranks lose no more to a failure than one does.

#include <csignal>

#include "tests/distributed/ranks.h"

namespace starmoe {
namespace {

using RanksLoseNothing = WithRanks;

TEST_F(RanksLoseNothing, ACallbackThatFailsOnOneRankSavesOnAll) {
  const Arguments constant = Arguments{"optimizer.schedule=constant"} + On(2, 2);
  const Arguments probed =
      constant +
      Arguments{
          "train.steps=4",
          "callbacks=[{type: probes, basis_rank: 2, anchors: 2, measures: [essi], every: 3}]"};
  ASSERT_THAT(work.Train(constant + Arguments{"train.steps=1"}), Exits(0));
  work.Write("run/probes", "a file in the way");
  EXPECT_THAT(work.Train(probed), Exits(2, "saved at step 3", "run/probes"));
  EXPECT_FALSE(std::filesystem::exists(work / "run/.ranks"));
  std::filesystem::remove(work / "run/probes");
  ASSERT_THAT(work.Train(probed), Exits(0, "from step 3"));
  ASSERT_THAT(work.Train(probed + Arguments{"out=unbroken"}), Exits(0));
  EXPECT_EQ(work.FinalState(), work.FinalState("unbroken"));
  EXPECT_EQ(work.Metrics().at(2), work.Metrics("unbroken").at(2));
  EXPECT_FALSE(std::filesystem::exists(work / "run/checkpoints/step-00000004/metrics.jsonl"));
}

TEST_F(RanksLoseNothing, TheyFollowAMovedFolderAndSaveOnAHangUp) {
  const pid_t process = work.Start(Arguments{"train", "tiny.yaml", "train.steps=1e6"} + On(2));
  AwaitOrFail([&] { return work.LastSavedStep() > 0; });
  std::filesystem::rename(work / "run", work / "moved");
  kill(process, SIGHUP);
  EXPECT_THAT(work.Wait(process), Exits(128 + SIGHUP, "stopped and saved"));
  EXPECT_FALSE(std::filesystem::exists(work / "run"));
  EXPECT_EQ(work.Checkpoints("moved").back(),
            fmt::format("step-{:08}", work.Metrics("moved").back()["step"].get<int>()));
}

}  // namespace
}  // namespace starmoe
