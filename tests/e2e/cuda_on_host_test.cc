// The program with device=cuda, its kernels run on the host under the race checker.

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "tests/support/classifiers.h"
#include "tests/support/probes.h"
#include "tests/support/routers.h"

namespace starmoe {
namespace {

class CudaOnHost : public testing::Test {
 protected:
  void SetUp() override {
    const Path folder = ProgramPath().parent_path() / "cuda_host";
    if (!std::filesystem::exists(folder / "libstarmoe_cuda.so")) GTEST_SKIP() << "no CUDA toolkit";
    on_host = fmt::format("export LD_LIBRARY_PATH='{}'", folder.string());
  }

  // Trains into cpu/ and cuda/.
  void TrainOnBoth(Arguments overrides, const char* recipe = "tiny.yaml") const {
    overrides.insert(overrides.begin(), {"train", recipe});
    overrides.insert(overrides.end(),
                     {"train={steps: 4, micro_batch_size: 2}", "data.valid_samples=3", "out=cpu"});
    ASSERT_THAT(work.Run(overrides), Exits(0));
    overrides.insert(overrides.end(), {"device=cuda", "out=cuda"});
    const Outcome outcome = work.Run(overrides, on_host);
    ASSERT_THAT(outcome, Exits(0));
    ASSERT_THAT(outcome.err, testing::Not(testing::HasSubstr("device: CPU")));
  }

  void ExpectClose(const std::vector<std::string>& names, double tolerance) const {
    const auto cpu = work.Metrics("cpu"), cuda = work.Metrics("cuda");
    ASSERT_EQ(cuda.size(), 4);
    for (const std::string& name : names) {
      for (size_t line = name == "valid_loss" ? 3 : 0; line < 4; ++line) {
        const double expected = cpu[line].at(name);
        EXPECT_NEAR(cuda[line].at(name), expected, tolerance * expected) << name << " " << line + 1;
      }
    }
  }

  Workspace work;
  std::string on_host;
};

TEST_F(CudaOnHost, ProbesAsTheCpuDoes) {
  ASSERT_THAT(work.Train(), Exits(0));
  Arguments probe = {"probe", "run",         "--data",    "valid.txt", "--out",
                     "found", "--overwrite", "--sources", "10",        "--layers",
                     "1",     "--precision", "fp32",      "--device",  "cpu"};
  const nlohmann::json expected = work.RunForJson(probe);
  ASSERT_TRUE(expected["layers"][0]["output_essi"].is_number());
  probe.back() = "cuda";
  ExpectSameProbes(work.RunForJson(probe, on_host), expected, 1e-4);
}

TEST_F(CudaOnHost, MuonTrainsAsItDoesOnTheCpu) {
  ASSERT_NO_FATAL_FAILURE(
      TrainOnBoth({"optimizer={type: muon, skip_spikes: true}",
                   "model={layers: 1, moe: {router: {basis_init: pca}}}", "train.freeze=[head]"}));
  ExpectClose({"loss", "grad_norm", "valid_loss"}, 1e-5);
}

TEST_F(CudaOnHost, TrainsAndGeneratesAsTheCpuDoesInFp32) {
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth({"train.recompute=true", "model.moe.shared_width=8"}));
  ExpectClose({"loss", "aux_loss", "grad_norm", "valid_loss", "router/1/captured_variance"}, 1e-5);
  const auto greedy = [&](const char* device) {
    return work.Run({"generate", "cuda", "--prompt", "a b", "--temperature", "0", "--max-tokens",
                     "5", "--precision", "fp32", "--device", device},
                    on_host);
  };
  const Outcome generated = greedy("cuda");
  EXPECT_THAT(generated, Exits(0));
  EXPECT_EQ(generated.out, greedy("cpu").out);
}

TEST_F(CudaOnHost, TrainsAndScoresTheOtherFamiliesLayersAsTheCpuDoes) {
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth(
      {"model={layers: 1, attention_bias: all, qk_norm: head, clip_qkv: 2}",
       "model.moe={shared_width: 8, shared_gate: true}", "data.seq_len=8", "optimizer.eps=1e-4"}));
  ExpectClose({"loss", "grad_norm", "valid_loss"}, 1e-5);
  work.Write("test.jsonl", "{\"text\": \"a b c\"}\n{\"text\": \"d e\"}");
  const auto perplexity = [&](const char* device) -> double {
    return work.RunForJson({"eval", "cuda", "--task", "lambada_openai", "--data", "test.jsonl",
                            "--precision", "fp32", "--device", device},
                           on_host)["perplexity"];
  };
  EXPECT_NEAR(std::log(perplexity("cuda")), std::log(perplexity("cpu")), 1e-4);
}

TEST_F(CudaOnHost, TrainsBertAsTheCpuDoes) {
  AddClassifiers(work);
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth({"train.batch_size=4"}, "bert.yaml"));
  ExpectClose({"loss", "grad_norm", "valid_loss"}, 1e-5);
}

TEST_F(CudaOnHost, TrainsVitAsTheCpuDoes) {
  AddClassifiers(work);
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth({"train.batch_size=4"}, "vit.yaml"));
  ExpectClose({"loss", "grad_norm", "valid_loss"}, 1e-5);
}

class EveryRouterOnCuda : public CudaOnHost, public testing::WithParamInterface<RouterCase> {};
STARMOE_FOR_EVERY_ROUTER(EveryRouterOnCuda);

TEST_P(EveryRouterOnCuda, TrainsAsOnTheCpu) {
  Arguments overrides = GetParam().overrides;
  // At its default eps, Adam makes a whole step out of a gradient that is only rounding.
  overrides.insert(overrides.end(), {"model.layers=1", "data.seq_len=8", "optimizer.eps=1e-4"});
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth(overrides));
  ExpectClose({"loss", "aux_loss", "grad_norm", "valid_loss", "router/0/load_entropy"}, 1e-5);
}

TEST_F(CudaOnHost, FollowsTheCpuInBf16) {
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth({"precision=bf16"}));
  ExpectClose({"loss", "valid_loss"}, 0x1p-8);
}

TEST_F(CudaOnHost, TiesGoToTheFirstExperts) {
  ASSERT_NO_FATAL_FAILURE(TrainOnBoth({"model.init_std=0", "train.recompute=true"}));
  EXPECT_EQ(work.Metrics("cuda").front()["router/0/load"], nlohmann::json({0.5, 0.5, 0, 0}));
}

TEST_F(CudaOnHost, SelftestTrainsAgainstTheReference) {
  const Outcome outcome = work.Run({"selftest", "--device", "cuda", "--only", "Training"}, on_host);
  EXPECT_THAT(outcome, Exits(0));
  EXPECT_THAT(outcome.out, testing::HasSubstr("\n2 passed, 0 failed"));
}

TEST_F(CudaOnHost, SelftestChecksGradientsAndSaysWhatRan) {
  const auto ran = [&](const Arguments& more) {
    Arguments command = {"selftest",
                         "--device",
                         "cuda",
                         "--recipe",
                         "tiny.yaml",
                         "precision=bf16",
                         "model.vocab_size=64",
                         "model.layers=1",
                         "data.seq_len=8"};
    command.insert(command.end(), more.begin(), more.end());
    const auto kernels =
        work.RunForJson(command, on_host)["implementations"]["Gradients_recipe_bf16"];
    return nlohmann::json{kernels.at("AttentionBackward"), kernels.at("GroupedOuterProduct")}
        .dump();
  };
  EXPECT_EQ(ran({"cuda={graphs: true, grouped_kernel: sm80}"}), R"([["cuDNN"],["CUTLASS sm80"]])");
  EXPECT_EQ(ran({"cuda={cudnn: false, cutlass: false}"}), R"([["plain"],["cuBLASLt"]])");
  EXPECT_EQ(ran({"model.head_dim=6", "model.moe.expert_width=10"}), R"([["plain"],["cuBLASLt"]])");
}

TEST_F(CudaOnHost, ARunInInt16ContinuesOnAGpuInFp32) {
  ASSERT_THAT(work.Train({"precision=int16", "model.layers=1",
                          "data={seq_len: 4, valid_samples: 1}", "train.steps=1"}),
              Exits(0));
  EXPECT_THAT(work.Run({"train", "run/recipe.yaml", "device=cuda", "train.steps=2"}, on_host),
              Exits(0, "int16 -> fp32"));
}

TEST_F(CudaOnHost, BenchTimesKernelsByEvents) {
  const nlohmann::json result = work.RunForJson(
      {"bench", "tiny.yaml", "device=cuda", "precision=bf16",
       "cuda={graphs: true, grouped_kernel: wide}", "model={layers: 1, vocab_size: 64}",
       "data.seq_len=8", "--steps", "1", "--warmup", "1"},
      on_host);
  std::map<std::string, std::string> implementations;
  for (const nlohmann::json& op : result["ops"]) {
    EXPECT_GT(op["seconds"], 0) << op["name"];
    implementations[op["name"]] = op["shapes"][0]["implementation"];
  }
  EXPECT_THAT(implementations, testing::IsSupersetOf({testing::Pair("Attention", "cuDNN"),
                                                      testing::Pair("GroupedGemm", "CUTLASS wide"),
                                                      testing::Pair("Gemm", "cuBLASLt"),
                                                      testing::Pair("AdamW", "")}));
}

}  // namespace
}  // namespace starmoe
