// However a run is interrupted, the same command ends with the bits of an unbroken run.

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <thread>

#include "data/text/tokenizer.h"
#include "engine/base/random.h"
#include "tests/support/program.h"
#include "tests/support/routers.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Resume : public testing::Test {
 protected:
  void ExpectSameAsUnbroken(Arguments overrides = {}) const {
    overrides.emplace_back("out=unbroken");
    ASSERT_THAT(work.Train(overrides), Exits(0));
    EXPECT_EQ(work.FinalState(), work.FinalState("unbroken"));
    EXPECT_EQ(work.Metrics(), work.Metrics("unbroken"));
  }

  // The run must go on long enough for the caller to interrupt it.
  pid_t StartAndAwaitCheckpoint(Arguments overrides) const {
    const std::vector<std::string> before = work.Checkpoints();
    overrides.insert(overrides.begin(), {"train", "tiny.yaml"});
    const pid_t process = work.Start(overrides);
    for (int i = 0; i < 60000 && work.Checkpoints() == before; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return process;
  }

  // The step count does not enter this schedule, so a run can be lengthened.
  static constexpr const char* kConstant = "optimizer.schedule=constant";
  static constexpr const char* kEndless = "train.steps=1e6";

  Workspace work;
};

TEST_F(Resume, SevenAndThirteenStepsEqualTwenty) {
  for (const char* precision : {"precision=fp32", "precision=bf16"}) {
    fs::remove_all(work / "run");
    fs::remove_all(work / "unbroken");
    const Arguments common = {precision, "train.micro_batch_size=2",
                              "checkpoint={every: 7, keep: 0}"};
    ASSERT_THAT(work.Train(common), Exits(0, "seen 3."));  // So epochs end before and after.
    fs::remove_all(work / "run/checkpoints/step-00000014");
    fs::remove_all(work / "run/checkpoints/step-00000020");
    ASSERT_THAT(work.Train(common), Exits(0, "from step 7"));
    ExpectSameAsUnbroken(common);
  }
}

class EveryRouterResumes : public Resume, public testing::WithParamInterface<RouterCase> {};
STARMOE_FOR_EVERY_ROUTER(EveryRouterResumes);

TEST_P(EveryRouterResumes, WithItsStateAndItsNoise) {
  Arguments common = GetParam().overrides;
  common.insert(common.end(), {"train={steps: 12, micro_batch_size: 2}", "checkpoint.every=7"});
  ASSERT_THAT(work.Train(common), Exits(0));
  fs::remove_all(work / "run/checkpoints/step-00000012");
  ASSERT_THAT(work.Train(common), Exits(0, "from step 7"));
  ExpectSameAsUnbroken(common);
}

// With a checkpoint at every step, most of the time is spent inside a save.
TEST_F(Resume, AfterKillsAtRandomMoments) {
  const Random random(0, "kill");
  int inside_saves = 0;
  for (int round = 0; round < KillCount() || (inside_saves == 0 && round < 200); ++round) {
    const pid_t process =
        StartAndAwaitCheckpoint({kConstant, kEndless, "checkpoint={every: 1, keep: 1}"});
    std::this_thread::sleep_for(std::chrono::microseconds(random.Bits(round) % 30000));
    kill(process, SIGKILL);
    const Outcome outcome = work.Wait(process);
    ASSERT_EQ(outcome.status, -SIGKILL) << outcome.err;
    ASSERT_THAT(outcome.err, testing::Not(testing::HasSubstr("damaged")));
    inside_saves += fs::exists(work / "run/checkpoints/unfinished") ? 1 : 0;
  }
  EXPECT_GT(inside_saves, 0);
  std::cout << inside_saves << " of the kills fell inside a save or its pruning\n";
  const Arguments rest = {kConstant, fmt::format("train.steps={}", work.LastSavedStep() + 3)};
  ASSERT_THAT(work.Train(rest), Exits(0, "resuming"));
  ExpectSameAsUnbroken(rest);
}

TEST_F(Resume, AfterASignalThatItSavesOn) {
  for (const int signal : {SIGTERM, SIGUSR1, SIGINT}) {
    const pid_t process = StartAndAwaitCheckpoint({kConstant, kEndless});
    EXPECT_THAT(work.Train({kConstant}), Exits(2, "another process"));
    kill(process, signal);
    ASSERT_THAT(work.Wait(process), Exits(128 + signal, "stopped and saved"));
    EXPECT_EQ(work.Metrics().back()["step"], work.LastSavedStep());
  }
  const Arguments rest = {kConstant, fmt::format("train.steps={}", work.LastSavedStep() + 3)};
  ASSERT_THAT(work.Train(rest), Exits(0));
  ExpectSameAsUnbroken(rest);
}

TEST_F(Resume, FromBeforeATruncatedCheckpointAndATornLine) {
  ASSERT_THAT(work.Train(), Exits(0));
  fs::resize_file(work / "run/checkpoints/step-00000020/optimizer-00000.safetensors", 1000);
  fs::resize_file(work / "run/metrics.jsonl", fs::file_size(work / "run/metrics.jsonl") - 9);
  ASSERT_THAT(work.Train(),
              Exits(0, "warning", "optimizer-00000.safetensors is damaged", "from step 15"));
  EXPECT_THAT(work.Checkpoints(),
              ElementsAre("damaged-step-00000020", "step-00000015", "step-00000020"));
  ExpectSameAsUnbroken();
}

TEST_F(Resume, FromBeforeACheckpointWithAnyBitFlipped) {
  ASSERT_THAT(work.Train(), Exits(0));
  const std::string newest = "run/checkpoints/step-00000020/";
  for (const char* name : {"model-00000.safetensors", "optimizer-00000.safetensors", "recipe.yaml",
                           "tokenizer.model", "manifest.json"}) {
    std::string bytes = ReadFile(work / (newest + name));
    // Spaces between a manifest's fields mean nothing.
    bytes.at(bytes.find_first_of("0123456789", Random(0, name).Bits(0) % (bytes.size() / 2))) ^= 1;
    work.Write(newest + name, bytes);
    ASSERT_THAT(work.Train(), Exits(0, "warning", name, "from step 15"));
  }
  ExpectSameAsUnbroken();
}

TEST_F(Resume, AfterAFolderThatCannotBeWritten) {
  ASSERT_THAT(work.Train({kConstant, "train.steps=5", "checkpoint.keep=1"}), Exits(0));
  // Root may write anywhere, unless it gives up that right.
  const std::string as_user =
      geteuid() == 0 ? R"(set -- setpriv --bounding-set -dac_override "$@")" : "";
  const fs::perms writing =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  for (const char* folder : {"run/checkpoints", "run"}) {
    fs::permissions(work / folder, writing, fs::perm_options::remove);
    const Outcome refused = work.Train({kConstant, "checkpoint.keep=1"}, as_user);
    EXPECT_THAT(work.Run({"generate", "run", "--max-tokens", "2"}, as_user), Exits(0));
    fs::permissions(work / folder, fs::perms::owner_write, fs::perm_options::add);
    EXPECT_THAT(refused, Exits(2, "cannot write", folder, "Permission denied"));
    EXPECT_EQ(work.LastSavedStep(), 5);
    EXPECT_EQ(work.Metrics().size(), 5) << "it trained before it found out";
  }
  ASSERT_THAT(work.Train({kConstant}), Exits(0, "from step 5"));
  ExpectSameAsUnbroken({kConstant});
}

TEST_F(Resume, NeverStartsAfreshOverDamagedCheckpoints) {
  ASSERT_THAT(work.Train({"checkpoint.keep=1"}), Exits(0));
  fs::remove(work / "run/checkpoints/step-00000020/manifest.json");
  EXPECT_THAT(work.Train(), Exits(1, "every checkpoint"));
  EXPECT_EQ(work.Metrics().size(), 20);
}

TEST_F(Resume, AfterADiskWithNoRoomForTheNextCheckpoint) {
  ASSERT_THAT(work.Train({kConstant, "train.steps=5", "checkpoint.keep=1"}), Exits(0));
  EXPECT_THAT(work.Train({kConstant, "checkpoint.keep=1"}, "trap '' XFSZ; ulimit -f 200"),
              Exits(1, "cannot write", "model-00000.safetensors"));
  EXPECT_THAT(work.Checkpoints(), ElementsAre("step-00000005"));
  ASSERT_THAT(work.Train({kConstant}), Exits(0, "from step 5"));
  ExpectSameAsUnbroken({kConstant});
}

TEST_F(Resume, AfterDivergence) {
  ASSERT_THAT(work.Train({kConstant, "train.steps=5", "checkpoint.keep=1"}), Exits(0));
  EXPECT_THAT(work.Train({kConstant, "optimizer.lr=1e30", "checkpoint.keep=1"}),
              Exits(1, "not finite"));
  EXPECT_THAT(work.Checkpoints(), ElementsAre("step-00000005"));
  ASSERT_THAT(work.Train({kConstant}), Exits(0, "from step 5"));
  ExpectSameAsUnbroken({kConstant});
}

TEST_F(Resume, FromBeforeACheckpointWhoseFiniteWeightsOverflow) {
  ASSERT_THAT(work.Train({kConstant, "train.steps=5", "checkpoint.keep=1"}), Exits(0));
  EXPECT_THAT(work.Train({kConstant, "optimizer.lr=1e30", "checkpoint={every: 1, keep: 1}"}),
              Exits(1, "at step 7", "remove the newest"));
  EXPECT_THAT(work.Checkpoints(), ElementsAre("step-00000005", "step-00000006"));
  fs::remove_all(work / "run/checkpoints/step-00000006");
  ASSERT_THAT(work.Train({kConstant}), Exits(0, "from step 5"));
  ExpectSameAsUnbroken({kConstant});
}

TEST_F(Resume, WithoutTheModelAndTokenizerThatItStartedFrom) {
  ASSERT_THAT(work.Train({"out=parent", "train.steps=2"}), Exits(0));
  ASSERT_THAT(work.Train({"model.init_from=parent", "train.steps=2"}), Exits(0));
  fs::remove_all(work / "parent");
  fs::remove(work / "tokenizer.model");
  EXPECT_THAT(work.Train({"model.init_from=parent", "train.steps=4"}), Exits(0, "from step 2"));
}

TEST_F(Resume, ADifferentRunWithoutCheckpointsKeepsItsRecords) {
  ASSERT_THAT(work.Train({"train.steps=3"}), Exits(0));
  fs::remove_all(work / "run/checkpoints");
  ASSERT_THAT(work.Train({"train.steps=2"}), Exits(0, "earlier-1"));
  EXPECT_EQ(work.Metrics("run/earlier-1").size(), 3);
  EXPECT_EQ(work.Metrics().size(), 2);
}

TEST_F(Resume, AFinishedRunIsLeftAlone) {
  ASSERT_THAT(work.Train(), Exits(0));
  const std::string metrics = ReadFile(work / "run/metrics.jsonl");
  EXPECT_THAT(work.Train(), Exits(0, "already finished"));
  EXPECT_EQ(ReadFile(work / "run/metrics.jsonl"), metrics);
}

TEST_F(Resume, RefusesAnotherModelOrOtherData) {
  ASSERT_THAT(work.Train({"train.steps=5"}), Exits(0));
  EXPECT_THAT(work.Train({"model.moe.top_k=1"}), Exits(2, "model.moe.top_k: 2 -> 1"));
  EXPECT_THAT(work.Train({"model.moe.router.type=linear"}), Exits(2, "star -> linear"));
  EXPECT_THAT(work.Train({"data.train=valid.txt"}), Exits(2, "other tokens"));
  TrainTokenizer({work / "valid.txt"}, 300)->Save(work / "cache");
  EXPECT_THAT(work.Train({"data.tokenizer=cache"}), Exits(2, "data.tokenizer"));
  fs::rename(work / "train.txt", work / "moved.txt");
  EXPECT_THAT(work.Train({"data.train=moved.txt", "train.micro_batch_size=1"}),
              Exits(0, "from step 5"));
}

}  // namespace
}  // namespace starmoe
