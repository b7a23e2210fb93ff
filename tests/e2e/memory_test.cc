#include <gtest/gtest.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "tests/support/program.h"

namespace starmoe {
namespace {

class Memory : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
  }

  // The process's peak resident bytes, once it has saved that step.
  int64_t PeakAt(pid_t process, int64_t step) const {
    const Path checkpoint = work / fmt::format("run/checkpoints/step-{:08}", step);
    for (int i = 0; i < 300'000 && !std::filesystem::exists(checkpoint); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::ifstream status(fmt::format("/proc/{}/status", process));
    int64_t kibibytes = 0;
    for (std::string word; status >> word && word != "VmHWM:";) {
    }
    status >> kibibytes;
    return 1024 * kibibytes;
  }

  Workspace work;
};

// Without a balance loss and at this rate, experts' loads wander over their whole range.
TEST_F(Memory, IsFlatOverTwoThousandStepsAsRoutingCollapses) {
  const pid_t process =
      work.Start({"train", "tiny.yaml", "train={steps: 1e6, log_every: 50, eval_every: 100}",
                  "checkpoint={every: 200, keep: 0}", "optimizer.lr=0.1",
                  "model.moe={top_k: 1, balance_loss: {weight: 0}}"});
  const int64_t early = PeakAt(process, 400), late = PeakAt(process, 2400);
  kill(process, SIGTERM);
  ASSERT_THAT(work.Wait(process), Exits(128 + SIGTERM));
  EXPECT_GT(work.Metrics().back()["router/1/dead_experts"], 0);
  EXPECT_GT(early, 0);
  EXPECT_LT(late - early, 2 << 20) << "from " << early;
}

TEST_F(Memory, IsWithinFifteenPercentOfWhatCheckPredicts) {
  for (const char* change : {"train.recompute=false", "train.recompute=true", "model.init_std=0"}) {
    const double predicted = work.RunForJson({"check", "bench_small", "device=cpu", change},
                                             "export OMP_NUM_THREADS=2")["memory_bytes_per_rank"];
    const double resident = work.RunForJson(
        {"bench", "bench_small", "device=cpu", change, "--steps", "1", "--warmup", "1"},
        "export OMP_NUM_THREADS=2")["peak_resident_bytes"];
    EXPECT_NEAR(resident, predicted, 0.15 * predicted) << change;
  }
}

}  // namespace
}  // namespace starmoe
