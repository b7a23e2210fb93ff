#include <gtest/gtest.h>

#include <cmath>

#include "recipes/recipe/config_file.h"
#include "tests/support/program.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

class Commands : public testing::Test {
 protected:
  Workspace work;
};

TEST_F(Commands, TrainLearnsAndLogsAtTheStepsAskedFor) {
  ASSERT_THAT(work.Train({"train={steps: 23, log_every: 4, eval_every: 10}"}),
              Exits(0, "tokens/s", "left"));
  std::vector<int> logged, evaluated;
  const std::vector<json> lines = work.Metrics();
  for (const json& line : lines) {
    logged.push_back(line["step"]);
    if (line.contains("valid_loss")) evaluated.push_back(line["step"]);
    for (const char* name :
         {"loss", "aux_loss", "grad_norm", "lr", "router/1/load_entropy", "router/1/gate_share",
          "router/1/captured_variance", "router/1/energy_cv"}) {
      EXPECT_GT(line.at(name), 0) << name;
    }
  }
  EXPECT_THAT(logged, testing::ElementsAre(4, 8, 10, 12, 16, 20, 23));
  EXPECT_THAT(evaluated, testing::ElementsAre(10, 20, 23));
  EXPECT_LT(lines.back()["loss"].get<double>(), lines.front()["loss"].get<double>() - 1);
}

TEST_F(Commands, TheQuickStartTrainsItsOwnTokenizerAndShowsItsResults) {
  const Outcome outcome = work.Run({"train", "quickstart", "train={steps: 2, batch_size: 2}",
                                    "data.valid_samples=2", "model={layers: 1, vocab_size: 600}"});
  ASSERT_THAT(outcome, Exits(0, "training a tokenizer"));
  EXPECT_THAT(outcome.out,
              testing::AllOf(HasSubstr("Sample 1:\nThe"), HasSubstr("favourite tokens")));
  EXPECT_TRUE(fs::exists(work / "runs/quickstart/tokenizer.model"));
}

TEST_F(Commands, OutMayHoldAReportOrProbesThatTheRunLeavesAlone) {
  work.Write("run/report.html", "mine");
  work.Write("run/probes/notes.txt", "mine");
  EXPECT_THAT(work.Train({"callbacks=[{type: probes}]"}), Exits(2, "overwrite its probes"));
  ASSERT_THAT(work.Train(), Exits(0));
  EXPECT_EQ(ReadFile(work / "run/report.html"), "mine");
  EXPECT_EQ(ReadFile(work / "run/probes/notes.txt"), "mine");
}

TEST_F(Commands, AMovedRunFolderOrCheckpointIsAWholeModel) {
  ASSERT_THAT(work.Train(), Exits(0));
  const auto sample = [&](const char* model, const char* seed) {
    return work.RunForJson(
        {"generate", model, "--prompt", "a b", "--max-tokens", "40", "--seed", seed});
  };
  const json before = sample("run", "1");
  EXPECT_THAT(before["text"].get<std::string>(), testing::StartsWith("a b"));
  EXPECT_NE(sample("run", "2"), before);
  fs::remove(work / "tokenizer.model");
  fs::rename(work / "run/checkpoints/step-00000020", work / "elsewhere");
  EXPECT_EQ(sample("elsewhere", "1"), before);
  EXPECT_THAT(work.Run({"generate", "cache"}), Exits(2, "has no model"));
  EXPECT_THAT(work.Run({"generate", "run", "--temperature", "hot"}), Exits(2, "temperature"));
}

TEST_F(Commands, InitFromTakesShapeWeightsAndTokenizerFromARun) {
  ASSERT_THAT(work.Train(), Exits(0));
  work.Write("more.yaml",
             "precision: fp32\n"
             "model: {init_from: run, moe: {router: {gha_rate: 0}}}\n"
             "data: {train: train.txt, valid: valid.txt, seq_len: 16}\n"
             "train: {steps: 1, batch_size: 4}\n"
             "optimizer: {lr: 0}\n");
  ASSERT_THAT(work.Run({"train", "more.yaml", "device=cpu"}), Exits(0));
  EXPECT_EQ(work.Metrics("runs/more").back()["valid_loss"], work.Metrics().back()["valid_loss"]);
  EXPECT_THAT(work.Run({"train", "more.yaml", "out=wider", "model.moe.expert_width=8"}),
              Exits(2, "command line: model.moe.expert_width is 8", "have 24"));
  EXPECT_THAT(work.Run({"check", "more.yaml", "model.init_from=absent", "out=new"}),
              Exits(2, "model.init_from", "absent"));
}

TEST_F(Commands, ATildeIsTheHomeFolder) {
  ASSERT_THAT(
      work.Train({"train.steps=1", "out=~/a", "data.cache=~/b"}, "export HOME=\"$PWD/home\""),
      Exits(0));
  EXPECT_TRUE(fs::exists(work / "home/a/metrics.jsonl") && fs::exists(work / "home/b"));
}

TEST_F(Commands, PreparedShardsTrainAsTheirTextDoes) {
  const Arguments prepare = {"prepare",         "train.txt", "--tokenizer",
                             "tokenizer.model", "--out",     "shards/a"};
  EXPECT_EQ(work.RunForJson(prepare)["tokens"],
            SmallTokenizer().Encode(ReadFile(work / "train.txt")).size() + 1);
  EXPECT_THAT(work.Run(prepare), Exits(2, "--overwrite"));
  ASSERT_THAT(work.Train({"data.valid="}), Exits(0));
  ASSERT_THAT(work.Train({"data={train: shards/a, valid: [], tokenizer: ''}", "out=other"}),
              Exits(0));
  EXPECT_EQ(work.Metrics("other"), work.Metrics());
}

TEST_F(Commands, CheckNeedsNoDataAndItsOutputIsARecipe) {
  for (const std::string& name : BundledNames(kRecipes)) {
    const json report = work.RunForJson({"check", name, "device=cuda"});
    EXPECT_GT(report["total_parameters"], report["active_parameters"]) << name;
    work.Write("again.yaml", work.Run({"check", name, "--device=cuda", "--explain"}).out);
    EXPECT_EQ(work.RunForJson({"check", "again.yaml"}), report) << name;
  }
  EXPECT_THAT(
      work.Run({"check", "tiny.yaml", "model.moe={top_k: 1, router: {normalize_weights: true}}"}),
      Exits(0, "warning", "no gradient"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml",
                        "model.moe={balance_loss: {weight: 0.1}, router: {type: remoe}}"}),
              Exits(0, "warning", "balance_loss has no effect"));
}

// A hash router's one expert is a function of the token. The token therefore tells all of the
// route's entropy, and a hidden state less.
TEST_F(Commands, SpecializationOnGincMatchesAClosedFormAndChangesNoBit) {
  const auto train = [&](const char* out, const char* callbacks) {
    return work.Run({"train", "ginc_small", out, callbacks, "train.steps=2",
                     "optimizer.warmup_steps=0", "data={documents: 2, valid_documents: 2}",
                     "model.moe={top_k: 1, router: {type: hash}}"});
  };
  ASSERT_THAT(train("out=run", "callbacks=[{type: specialization, every: 1}]"), Exits(0));
  ASSERT_THAT(train("out=unwatched", "callbacks=[]"), Exits(0));
  EXPECT_EQ(work.FinalState(), work.FinalState("unwatched"));
  const json last = work.Metrics().back();
  const double entropy = last["specialization/1/normalized_entropy"].get<double>() * std::log(10);
  EXPECT_NEAR(last["specialization/1/token_information"], entropy, 1e-9);
  EXPECT_THAT(last["specialization/1/property_information"].get<double>(),
              testing::AllOf(testing::Gt(0), testing::Lt(entropy)));
}

TEST_F(Commands, BadInputIsRefusedBeforeAnyWork) {
  WriteTokens(work / "big", {std::vector<int32_t>(100, 7), {999}});
  work.Write("short.txt", "a");
  EXPECT_THAT(work.Train({"train.setps=3"}), Exits(2, "'steps'"));
  EXPECT_THAT(work.Train({"data.train="}), Exits(2, "data.train"));
  EXPECT_THAT(work.Train({"data.valid=absent*.txt"}), Exits(2, "absent*.txt"));
  EXPECT_THAT(work.Train({"data.train=short.txt"}), Exits(2, "short.txt"));
  EXPECT_THAT(work.Train({"data.train=[train.txt, big]"}), Exits(2, "big", "999"));
  EXPECT_THAT(work.Train({"model={layers: 512, width: 65536, moe: {expert_width: 65536}}"}),
              Exits(2, "TiB of memory", "is available"));
  EXPECT_THAT(work.Train({"model={width: 262144, moe: {experts: 16384, expert_width: 1e6}}"}),
              Exits(2, "no machine"));
  EXPECT_THAT(work.Train({"out=."}), Exits(2, "would overwrite its tokenizer.model"));
  EXPECT_FALSE(fs::exists(work / "run"));
  EXPECT_THAT(work.Run({"trian"}), Exits(2, "'train'"));
  EXPECT_THAT(work.Run({"train"}), Exits(2, "recipe"));
  EXPECT_THAT(work.Run({"train", "absent.yaml"}), Exits(2, "absent.yaml"));
  EXPECT_THAT(work.Run({}), Exits(2, "selftest"));
}

TEST_F(Commands, WithNoGpuAutoTakesTheCpuAndCudaSaysWhyNot) {
  const std::string hide = "export CUDA_VISIBLE_DEVICES=";
  EXPECT_THAT(work.Train({"device=cuda"}, hide), Exits(2, "CUDA"));
  EXPECT_THAT(work.Train({"device=auto"}, hide), Exits(0, "device: CPU"));
}

// Without AVX2 nothing multiplies faster than fp32.
TEST_F(Commands, AutoTakesInt16OnlyWhereItIsFasterAndRecordsIt) {
#ifdef __x86_64__
  const auto chosen = [&](const char* isa) {
    return work.RunForJson({"check", "quickstart", "device=cpu"},
                           fmt::format("export ONEDNN_MAX_CPU_ISA={}", isa))["compute_type"];
  };
  EXPECT_EQ(chosen("SSE41"), "fp32");
  const bool is_slow = __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("amdfam15h") ||
                       __builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell") ||
                       !__builtin_cpu_supports("avx2");
  EXPECT_EQ(chosen("AVX2"), is_slow ? "fp32" : "int16");
  ASSERT_THAT(work.Train({"precision=auto", "train.steps=2"}, "export ONEDNN_MAX_CPU_ISA=AVX2"),
              Exits(0));
  EXPECT_THAT(ReadFile(work / "run/recipe.yaml"),
              testing::HasSubstr(is_slow ? "precision: fp32" : "precision: int16"));
#endif
  EXPECT_EQ(
      work.RunForJson({"check", "quickstart", "precision=int16", "device=cuda"})["compute_type"],
      "fp32");
}

TEST_F(Commands, CheckCountsAStepsKernelsAndTraffic) {
  const auto work_of = [&](const Arguments& more) {
    Arguments command = {"check", "bench_182m", "device=cuda", "model.layers=1"};
    command.insert(command.end(), more.begin(), more.end());
    const json figures = work.RunForJson(command);
    return std::array<int64_t, 2>{figures["kernel_calls_per_step"],
                                  figures["traffic_bytes_per_step"]};
  };
  const auto two = work_of({}), three = work_of({"train.batch_size=96"}),
             four = work_of({"train.batch_size=128"});
  const auto composed = work_of({"fuse.router=false"});
  for (const int i : {0, 1}) {
    EXPECT_GT(three[i], two[i]);
    EXPECT_EQ(four[i] - three[i], three[i] - two[i]);
    EXPECT_GT(composed[i], two[i]);
  }
}

}  // namespace
}  // namespace starmoe
