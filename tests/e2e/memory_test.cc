#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "tests/support/program.h"

namespace starmoe {
namespace {

class Memory : public testing::Test {
 protected:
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
  const auto has_collapsed = [](const nlohmann::json& line) {
    return line["step"] > 400 && line["step"] <= 2400 &&
           line.value("router/0/dead_experts", 0.0) + line.value("router/1/dead_experts", 0.0) > 0;
  };
  EXPECT_TRUE(std::ranges::any_of(work.Metrics(), has_collapsed));
  EXPECT_GT(early, 0);
  EXPECT_LT(late - early, 2 << 20) << "from " << early;
}

TEST_F(Memory, IsWithinFifteenPercentOfWhatCheckPredicts) {
  const std::string threads = "export OMP_NUM_THREADS=2";
  std::vector<std::pair<const char*, const char*>> cases = {
      {"quickstart", "train.recompute=false"},
      {"bench_small", "train.recompute=true"},
      {"bench_small", "train.recompute=false"},
      {"bench_small", "model.init_std=0"}};
  if (!IsLongRun()) cases.resize(2);
  for (const auto& [recipe, change] : cases) {
    SCOPED_TRACE(fmt::format("{} {}", recipe, change));
    const auto predicted = work.RunForJson({"check", recipe, "device=cpu", change}, threads);
    const auto measured = work.RunForJson(
        {"bench", recipe, "device=cpu", change, "--steps", "1", "--warmup", "1"}, threads);
    const double tensors = predicted["memory_bytes_per_rank"];
    const double resident = predicted["resident_bytes_per_rank"];
    EXPECT_NEAR(measured["peak_tensor_bytes"], tensors, 0.01 * tensors);
    EXPECT_NEAR(measured["peak_resident_bytes"], resident, 0.15 * resident);
  }
}

}  // namespace
}  // namespace starmoe
