// No forgotten flag, failure or signal costs a checkpoint or a record.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "tests/support/program.h"

namespace starmoe {
namespace {

class NothingIsLost : public testing::Test {
 protected:
  using Steps = std::vector<int64_t>;

  Steps Saved(const std::string& run = "run") const {
    Steps steps;
    for (const std::string& name : work.Checkpoints(run)) {
      if (name.starts_with("step-")) steps.push_back(std::stoll(name.substr(5)));
    }
    return steps;
  }

  // Returns once a run that would not end by itself has logged a step.
  pid_t StartEndless(Arguments overrides, const std::string& shell_setup = "") const {
    overrides.insert(overrides.begin(),
                     {"train", "tiny.yaml", "train.steps=1e6", "checkpoint.every=0"});
    const pid_t process = work.Start(overrides, shell_setup);
    AwaitSteps("run");
    return process;
  }

  void AwaitSteps(const std::string& run) const {
    const auto size = [&] {
      std::error_code absent;
      const auto bytes = std::filesystem::file_size(work / run / "metrics.jsonl", absent);
      return absent ? 0 : bytes;
    };
    for (auto [waited, before] = std::pair(0, size()); waited < 60'000 && size() < before + 5000;
         ++waited) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  Workspace work;
};

TEST_F(NothingIsLost, KeysThatAreNotGivenKeepTheRunsValues) {
  const Arguments flags = {"optimizer={schedule: constant, weight_decay: 0.5}", "seed=7",
                           "model.moe.z_loss_weight=0.01", "train.micro_batch_size=2"};
  Arguments first = flags, unbroken = flags;
  first.emplace_back("train.steps=4");
  unbroken.insert(unbroken.end(), {"train.steps=8", "out=unbroken"});
  ASSERT_THAT(work.Train(first), Exits(0));
  ASSERT_THAT(work.Train({"train.steps=8"}), Exits(0, "from step 4"));
  ASSERT_THAT(work.Train(unbroken), Exits(0));
  EXPECT_EQ(work.FinalState(), work.FinalState("unbroken"));
  EXPECT_THAT(ReadFile(work / "run/resumes/1/recipe.yaml"), testing::HasSubstr("steps: 4"));
  EXPECT_THAT(work.Train({"train.steps=9", "optimizer.weight_decay="}),
              Exits(0, "weight_decay: 0.5 ->"));
  EXPECT_THAT(work.Train({"model.layers=1"}), Exits(2, "out=FOLDER"));
}

TEST_F(NothingIsLost, DerivedKeysGoOnFollowingTheirSource) {
  ASSERT_THAT(work.Train({"train={steps: , epochs: 1}", "train.time_limit_minutes=1e-9"}),
              Exits(142));
  ASSERT_THAT(work.Train({"train.steps="}), Exits(0));
  const int64_t epoch = work.LastSavedStep();
  ASSERT_THAT(work.Train({"train={steps: , epochs: 2}", "optimizer.lr=1e-4"}), Exits(0));
  EXPECT_EQ(work.LastSavedStep(), 2 * epoch);
  EXPECT_DOUBLE_EQ(work.Metrics().back()["lr"], 1e-5);
  EXPECT_EQ(
      work.RunForJson({"check", "tiny.yaml", "optimizer.lr="})["recipe"]["optimizer"]["min_lr"],
      1e-4);
}

TEST_F(NothingIsLost, CheckpointsThatEarlierSettingsKeptStay) {
  ASSERT_THAT(work.Train({"train.steps=3", "checkpoint={every: 1, keep: 0}"}), Exits(0));
  ASSERT_THAT(work.Train({"train.steps=4"}), Exits(0));
  ASSERT_THAT(work.Train({"train.steps=6", "checkpoint.keep=1"}), Exits(0, "up to step 4 stay"));
  ASSERT_THAT(work.Train({"train.steps=7"}), Exits(0));
  EXPECT_EQ(Saved(), Steps({1, 2, 3, 4, 7}));

  // With no learning, the first evaluation stays the best.
  ASSERT_THAT(work.Train({"out=b", "train={steps: 3, eval_every: 1}", "optimizer.lr=0",
                          "model.moe.router.type=linear", "checkpoint={select: best, keep: 1}"}),
              Exits(0));
  const std::string router = "model.moe.router.type=linear";
  ASSERT_THAT(work.Train({"out=b", router, "train.steps=4", "optimizer.lr=0"}), Exits(0));
  EXPECT_EQ(Saved("b"), Steps({1, 4}));
  std::filesystem::rename(work / "b/checkpoints/step-00000001", work / "best");
  EXPECT_THAT(work.Run({"generate", "b"}), Exits(2, "the best checkpoint, of step 1, is gone"));
  std::filesystem::rename(work / "best", work / "b/checkpoints/step-00000001");
  ASSERT_THAT(work.Train({"out=b", router, "train.steps=5", "checkpoint.select=last"}), Exits(0));
  EXPECT_EQ(Saved("b"), Steps({1, 4, 5}));
}

TEST_F(NothingIsLost, RecordsThatAStartWouldReplaceAreSetAside) {
  ASSERT_THAT(work.Train({"train.steps=7"}), Exits(0));
  const std::vector<nlohmann::json> first = work.Metrics();
  std::filesystem::remove_all(work / "run/checkpoints/step-00000007");
  ASSERT_THAT(work.Train({"train.steps=7", "optimizer.lr=0.1"}), Exits(0, "from step 5"));
  EXPECT_EQ(work.Metrics("run/resumes/1"), std::vector(first.begin() + 5, first.end()));
  const std::vector<nlohmann::json> second = work.Metrics();
  std::filesystem::remove_all(work / "run/checkpoints");
  ASSERT_THAT(work.Train({"train.steps=7", "optimizer.lr=0.1"}), Exits(0, "earlier-1"));
  EXPECT_EQ(work.Metrics("run/earlier-1"), second);
}

TEST_F(NothingIsLost, AHealthyCheckpointOutlastsABlowUp) {
  const Outcome calm = work.Train({"optimizer.schedule=constant", "train.steps=10"});
  ASSERT_THAT(calm, Exits(0));
  EXPECT_THAT(calm.err, testing::Not(testing::HasSubstr("blow")));
  ASSERT_THAT(work.Train({"train.steps=25", "optimizer.lr=3"}),
              Exits(0, "has blown up", "not recovered", "healthy checkpoint of step 10"));
  ASSERT_THAT(work.Train({"train.steps=35", "optimizer.lr=3"}), Exits(0, "checkpoint of step 10"));
  EXPECT_EQ(Saved(), Steps({10, 30, 35}));

  // Here the average has no time to follow.
  ASSERT_THAT(work.Train({"out=late", "optimizer.schedule=constant", "checkpoint.keep=1"}),
              Exits(0));
  ASSERT_THAT(work.Train({"out=late", "train.steps=22", "optimizer.lr=1"}),
              Exits(0, "checkpoint of step 20"));
  EXPECT_EQ(Saved("late"), Steps({20, 22}));
}

TEST_F(NothingIsLost, AFailingCallbackSavesAndItsStepIsReportedOnResuming) {
  for (const char* every : {"3", "0"}) {
    const std::string run = std::string("run") + every;
    Arguments common = {"optimizer.schedule=constant", "train.steps=1", "out=" + run,
                        fmt::format("callbacks=[{{type: probes, basis_rank: 2, anchors: 2, "
                                    "measures: [essi], every: {}}}]",
                                    every)};
    Arguments start = common;
    start.emplace_back("callbacks=[]");
    ASSERT_THAT(work.Train(start), Exits(0));
    common[1] = "train.steps=4";
    work.Write(run + "/probes", "a file in the way");
    const int64_t failed = every[0] == '3' ? 3 : 4;
    EXPECT_THAT(work.Train(common),
                Exits(2, fmt::format("saved at step {}", failed), run + "/probes"));
    std::filesystem::remove(work / run / "probes");
    ASSERT_THAT(work.Train(common), Exits(0, fmt::format("from step {}", failed)));
    EXPECT_THAT(work.Train(common), Exits(0, "already finished"));
    common.push_back("out=unbroken" + run);
    ASSERT_THAT(work.Train(common), Exits(0));
    EXPECT_EQ(work.FinalState(run), work.FinalState("unbroken" + run));
    const std::vector<nlohmann::json> lines = work.Metrics(run);
    ASSERT_EQ(lines.size(), 4);
    EXPECT_EQ(lines[failed - 1], work.Metrics("unbroken" + run)[failed - 1]);
  }
}

TEST_F(NothingIsLost, AShardThatIsWrittenToEndsTheRunSaved) {
  ASSERT_THAT(work.Run({"prepare", "train.txt", "--tokenizer", ".", "--out", "p"}), Exits(0));
  const pid_t process = StartEndless({"data.train=p"});
  std::filesystem::resize_file(work / "p.bin", 0);
  EXPECT_THAT(work.Wait(process), Exits(1, "saved at step", "p.bin was written to"));
  EXPECT_EQ(work.Metrics().back()["step"], work.LastSavedStep());
}

TEST_F(NothingIsLost, AHangUpSavesAndNohupIgnoresIt) {
  pid_t process = StartEndless({});
  kill(process, SIGHUP);
  EXPECT_THAT(work.Wait(process), Exits(128 + SIGHUP, "stopped and saved"));
  EXPECT_EQ(work.Metrics().back()["step"], work.LastSavedStep());
  process = StartEndless({}, "trap '' HUP");
  kill(process, SIGHUP);
  AwaitSteps("run");
  kill(process, SIGTERM);
  EXPECT_THAT(work.Wait(process), Exits(128 + SIGTERM));
}

TEST_F(NothingIsLost, AClosedPipeDoesNotEndTheRun) {
  const char* closed = "mkfifo pipe; exec 3<>pipe >pipe 2>pipe 3<&-";
  EXPECT_THAT(work.Train({"callbacks=[{type: sample, max_tokens: 2}]"}, closed), Exits(0));
  EXPECT_EQ(work.LastSavedStep(), 20);
}

TEST_F(NothingIsLost, AFolderThatIsMovedStaysOneRun) {
  const pid_t process = StartEndless({"checkpoint.every=2"});
  std::filesystem::rename(work / "run", work / "moved");
  AwaitSteps("moved");
  kill(process, SIGTERM);
  EXPECT_THAT(work.Wait(process), Exits(128 + SIGTERM, "run was moved"));
  EXPECT_FALSE(std::filesystem::exists(work / "run"));
  EXPECT_EQ(work.Metrics("moved").back()["step"], Saved("moved").back());
}

TEST_F(NothingIsLost, ControlCharactersReachAPipeButNoTerminal) {
  const std::string hostile = "\x1b]0;title\a\r\u009b2J",
                    escaped = R"(\u001b]0;title\u0007\u000d\u009b2J)";
  EXPECT_THAT(work.Train({"data.train=" + hostile}), Exits(2, escaped));
  EXPECT_THAT(
      work.Train({"train.steps=1", R"(callbacks=[{type: sample, max_tokens: 1, prompt: "\e[2J"}])"})
          .out,
      testing::HasSubstr("\\u001b[2J"));
  const Arguments generate = {"generate", "run", "--max-tokens", "1", "--prompt", hostile};
  EXPECT_THAT(work.Run(generate).out, testing::HasSubstr(hostile));

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  EXPECT_THAT(work.Run(generate, fmt::format("exec >{}", ptsname(terminal))), Exits(0));
  std::array<char, 1024> shown{};
  EXPECT_GT(read(terminal, shown.data(), shown.size() - 1), 0);
  close(terminal);
  EXPECT_THAT(shown.data(), testing::HasSubstr(escaped));
}

}  // namespace
}  // namespace starmoe
