#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "engine/io/safetensors.h"
#include "tests/support/classifiers.h"
#include "tests/support/program.h"

namespace starmoe {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Bench : public testing::Test {
 protected:
  Workspace work;
};

TEST_F(Bench, TakesTheStepsThatTrainingDoesAndWritesNoRun) {
  const json result = work.RunForJson(
      {"bench", "tiny.yaml", "--own-data", "--warmup", "2", "--steps", "3", "train.steps=20"});
  EXPECT_FALSE(std::filesystem::exists(work / "run"));
  ASSERT_THAT(work.Train({"train={steps: 20, log_every: 5}"}), Exits(0));
  EXPECT_FLOAT_EQ(result["loss"], work.Metrics().front()["loss"]);

  std::vector<double> seconds = result["step_seconds"];
  ASSERT_EQ(seconds.size(), 3);
  std::ranges::sort(seconds);
  const double rate = result["tokens_per_step"].get<double>() / seconds[1];
  EXPECT_DOUBLE_EQ(result["tokens_per_second"], rate);
  EXPECT_DOUBLE_EQ(result["gemm_share"], rate * result["flops_per_token"].get<double>() /
                                             result["gemm_flops_per_second"].get<double>());
  EXPECT_GT(result["peak_tensor_bytes"], result["state_bytes"]);
}

// One count comes from the model's formula, and the other from the kernels' arguments.
TEST_F(Bench, TheOpsArithmeticAddsUpToTheModels) {
  const json result =
      work.RunForJson({"bench", "model={layers: 3, width: 32, vocab_size: 50}", "data.seq_len=12",
                       "model.moe.expert_width=8", "--steps", "1"});
  double flops = 0;
  std::map<std::string, double> calls;
  for (const json& op : result["ops"]) {
    flops += op["flops"].get<double>();
    calls[op["name"]] = op["calls"];
  }
  constexpr double kBalanceLosses =
      3 * 2 * 2 * 8;  // In each layer and pass, one product over the experts.
  EXPECT_EQ(flops, 8 * 12 * result["flops_per_token"].get<double>() + kBalanceLosses);
  EXPECT_EQ(calls["GroupedOuterProduct"], 3 * 2);
  EXPECT_EQ(calls["AddRmsNorm"], 3 * 2);
  EXPECT_EQ(result["experts_per_token"], 2);
}

TEST_F(Bench, TheProfileTellsTheHeadFromTheOtherMatmuls) {
  const json result =
      work.RunForJson({"bench", "model={layers: 3, width: 32, vocab_size: 50}", "data.seq_len=12",
                       "model.moe.expert_width=8", "precision=bf16", "--steps", "1"});
  std::map<std::string, json> shapes;
  for (const json& op : result["ops"]) {
    for (const json& time : op["shapes"]) {
      shapes[fmt::format("{} {} {}", op["name"].get<std::string>(),
                         time["shape"].get<std::string>(), time["dtype"].get<std::string>())] =
          time;
    }
  }
  EXPECT_EQ(shapes.at("Gemm NT 96x50x32 bf16")["flops"], 2 * 96 * 50 * 32);
  EXPECT_EQ(shapes.at("Gemm TN 50x32x96 bf16")["calls"], 1);
  EXPECT_EQ(shapes.at("GateGemm NT 96x8x32 bf16")["calls"], 3);  // The routers.
  EXPECT_EQ(shapes.at("GroupedGemm NT 8x192x16x32 bf16")["calls"], 3);
  EXPECT_EQ(shapes.at("GatedUnit 192x16 bf16")["bytes"], 3 * 192 * (16 + 8) * 2);
}

TEST_F(Bench, GoesOnUntilTheSecondsHavePassed) {
  const json result = work.RunForJson({"bench", "tiny.yaml", "--steps", "1", "--seconds", "0.3"});
  const std::vector<double> seconds = result["step_seconds"];
  EXPECT_GE(std::reduce(seconds.begin(), seconds.end()), 0.3 - 1e-9);
  EXPECT_LT(std::reduce(seconds.begin(), seconds.end() - 1), 0.3);
  EXPECT_EQ(result["losses"].size(), 3 + seconds.size());
}

TEST_F(Bench, SavesTheWeightsThatTrainingStartsFrom) {
  const Arguments bench = {"bench", "tiny.yaml",      "--own-data", "--steps",
                           "1",     "--save-weights", "start"};
  ASSERT_THAT(work.Run(bench), Exits(0));
  ASSERT_THAT(work.Train({"train.steps=1", "optimizer.lr=0", "model.moe.router.gha_rate=0"}),
              Exits(0));
  const SafetensorsFile saved(work / "start"),
      trained(work / "run/checkpoints/step-00000001/model-00000.safetensors");
  ASSERT_EQ(saved.tensors().size(), trained.tensors().size());
  for (const auto& [name, tensor] : trained.tensors()) {
    if (name.ends_with("basis")) continue;  // A step normalises it again.
    EXPECT_TRUE(std::ranges::equal(saved.Get(name).bytes, tensor.bytes)) << name;
  }
  EXPECT_THAT(work.Run(bench), Exits(2, "start exists already"));
}

TEST_F(Bench, CountsOnlyTheExpertsThatRun) {
  const Arguments tiny = {"bench", "tiny.yaml",        "--steps",
                          "1",     "model.init_std=0", "optimizer.lr=0"};
  Arguments capped = tiny;
  capped.emplace_back("model.moe.capacity_factor=1");  // Two experts take all, and drop half.
  const json all = work.RunForJson(tiny), half = work.RunForJson(capped);
  EXPECT_EQ(half["experts_per_token"], 1);
  EXPECT_EQ(all["flops_per_token"].get<int>() - half["flops_per_token"].get<int>(),
            6 * 2 * 3 * 32 * 24);
}

TEST_F(Bench, NeedsNoDataForAnyFamily) {
  AddClassifiers(work);
  for (const char* recipe : {"tiny.yaml", "bert.yaml", "vit.yaml"}) {
    const Outcome outcome = work.Run({"bench", recipe, "data.train=[gone]", "--steps", "2"});
    EXPECT_THAT(outcome, Exits(0));
    EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("tokens/s"), HasSubstr("\nGemm ")));
  }
}

TEST_F(Bench, RefusesWhatItCannotRun) {
  EXPECT_THAT(work.Run({"bench", "--steps", "0"}), Exits(2, "--steps"));
  EXPECT_THAT(work.Run({"bench", "bench_fin"}), Exits(2, "bench_fine"));
  EXPECT_THAT(work.Run({"bench", "model.widht=8"}), Exits(2, "model.widht"));
  EXPECT_THAT(work.Run({"bench", "--own-data"}), Exits(2, "data.train"));
  EXPECT_THAT(work.Run({"bench", "model.moe={experts: 4000, expert_width: 500000}"}),
              Exits(2, "memory"));
}

}  // namespace
}  // namespace starmoe
