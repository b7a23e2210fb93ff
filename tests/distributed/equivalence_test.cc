// Real processes in any layout compute what one rank does.

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "engine/base/hash.h"
#include "tests/distributed/ranks.h"
#include "tests/support/routers.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// Ranks and expert ranks. The short form has the layout that is parallel in both ways, and one more
// that the test's name picks.
std::vector<std::pair<int, int>> Layouts() {
  std::vector<std::pair<int, int>> layouts = {{4, 2}, {2, 1}, {2, 2}, {4, 4}};
  if (IsLongRun() && !kSanitized) return layouts;
  const std::string_view name = testing::UnitTest::GetInstance()->current_test_info()->name();
  return {layouts[0], layouts[1 + Hash(name) % 3]};
}

class Equivalence : public WithRanks {
 protected:
  // After one such step Adam's mean is the gradient, and the weights are as they started.
  const Arguments one_gradient = {"train={steps: 1, batch_size: 16}", "data.valid_samples=7",
                                  "optimizer={lr: 0, betas: [0, 0.95], clip_norm: 0}"};

  // Under `pooled`, the ranks' passes at one time must equal one pass over all of their samples.
  // Otherwise each must equal a pass of its own.
  void ExpectEveryLayoutMatches(const Arguments& overrides, bool pooled) const {
    const auto passes = [&](int ranks) {
      return overrides +
             Arguments{fmt::format("train.micro_batch_size={}", pooled ? 8 / ranks : 2)};
    };
    ASSERT_THAT(work.Train(passes(1) + Arguments{"out=one"}), Exits(0));
    for (const auto& [ranks, expert_ranks] : Layouts()) {
      const std::string out = fmt::format("on-{}-{}", ranks, expert_ranks);
      ASSERT_THAT(work.Train(passes(ranks) + On(ranks, expert_ranks) + Arguments{"out=" + out}),
                  Exits(0, fmt::format("ranks: {} of", ranks)));
      ExpectSameRun(out, "one");
    }
  }
};

class EveryRouterOnRanks : public Equivalence, public testing::WithParamInterface<RouterCase> {};
STARMOE_FOR_EVERY_ROUTER(EveryRouterOnRanks);

TEST_P(EveryRouterOnRanks, GradientsStateAndMetricsMatchOneRank) {
  Arguments overrides = GetParam().overrides + one_gradient;
  const MoeConfig moe = TinyRecipe(overrides).model.moe;
  // What docs/parallel.md lists as each rank's own. The capacity has a test below.
  const bool own = moe.router.type() == "expert_choice" ||
                   moe.balance_loss.Is(BalanceLossConfig::Type::kLoadImportance);
  if (!own) overrides.emplace_back("model.moe.capacity_factor=0");
  ExpectEveryLayoutMatches(overrides, /*pooled=*/!own);
}

TEST_F(Equivalence, ACapacityIsOfEachRanksOwnPass) {
  ExpectEveryLayoutMatches(
      one_gradient + Arguments{"model.moe={capacity_factor: 0.8, balance_loss: {type: sequence}, "
                               "router: {type: linear}}"},
      /*pooled=*/false);
  EXPECT_GT(work.Metrics("one")[0]["router/0/dropped_pairs"], 0);
}

TEST_F(Equivalence, WithRecomputeTiedEmbeddingsAndDenseAndSharedLayers) {
  ExpectEveryLayoutMatches(
      one_gradient + Arguments{"train.recompute=true", "model.tie_embeddings=true",
                               "model.moe={layers: [1], shared_width: 8, z_loss_weight: 0.01}"},
      /*pooled=*/true);
}

TEST_F(Equivalence, WithACountOfExpertsAndAKForEachLayer) {
  const Arguments by_layer = {"model.moe={experts: [8, 4], top_k: [3, 1]}"};
  ExpectEveryLayoutMatches(one_gradient + by_layer, /*pooled=*/true);
  EXPECT_THAT(work.Run(Arguments{"check", "tiny.yaml", "out=new"} + by_layer + On(8, 8)),
              Exits(2, "must divide model.moe.experts ([8, 4])"));
}

// Four ranks are more than there are matrices of some shapes, so some shards are only padding.
TEST_F(Equivalence, MuonOrthogonalisesWholeMatricesInEveryLayout) {
  ExpectEveryLayoutMatches(
      {"train={steps: 2, batch_size: 8}", "optimizer={type: muon, eps: 1e-4, lr: 0.001}",
       "model={layers: 3, moe: {layers: [0, 2], shared_width: 40}}"},
      /*pooled=*/true);
}

TEST_F(Equivalence, MuonResumesInAnotherLayoutWithFrozenExpertsAndAPcaStart) {
  const Arguments recipe = {
      "train={steps: 3, batch_size: 8, freeze: ['layers.0.moe.experts.*', embedding]}",
      "model.moe.router.basis_init=pca",
      "optimizer={type: muon, eps: 1e-4, lr: 0.001, schedule: constant, skip_spikes: true}"};
  ASSERT_THAT(work.Train(recipe + Arguments{"out=one"}), Exits(0));
  ASSERT_THAT(work.Train(recipe + On(4, 2) + Arguments{"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Train(recipe + On(2, 1) + Arguments{"train.steps=2"}), Exits(0, "from step 1"));
  ASSERT_THAT(work.Train(recipe + On(4, 4)), Exits(0, "from step 2"));
  ExpectSameRun("run", "one");
}

// Large enough for several buckets of each kind.
TEST_F(Equivalence, WhenReductionsStartDuringBackward) {
  ExpectEveryLayoutMatches(
      one_gradient + Arguments{"model={width: 256, vocab_size: 9000}", "model.init_std=0.02",
                               "model.moe.expert_width=1024", "model.moe.router.type=linear"},
      /*pooled=*/true);
}

TEST_F(Equivalence, ARankWhoseExpertsGetNoTokenStillTakesPart) {
  ExpectEveryLayoutMatches(
      one_gradient + Arguments{"model.moe.router={type: dynmoe, initial_experts: 1}"}, true);
  EXPECT_EQ(work.Metrics("on-4-2")[0]["router/0/load"], nlohmann::json({1, 0, 0, 0}));
}

// Normalised top-1 weights leave the balance loss as the router's only teacher.
TEST_F(Equivalence, TheBalanceLossAloneIsNotScaledByTheRanks) {
  ExpectEveryLayoutMatches(
      one_gradient + Arguments{"model.moe={top_k: 1, balance_loss: {type: global, weight: 1}, "
                               "router: {type: linear, normalize_weights: true}}"},
      /*pooled=*/true);
  EXPECT_GT(std::ranges::max(SavedTensors(work / "one").at("layers.1.moe.router.gate.mean")), 0);
}

// Every rank's shard of the mean is scaled by the norm that it found.
TEST_F(Equivalence, ClippingCountsEachElementOnce) {
  ExpectEveryLayoutMatches(one_gradient + Arguments{"optimizer.clip_norm=0.01"}, /*pooled=*/true);
  EXPECT_GT(work.Metrics("one")[0]["grad_norm"], 0.1);
}

TEST_F(Equivalence, ThreeExamplesOnFourRanksAreCountedOnceEach) {
  const Arguments three = one_gradient + Arguments{"data.valid_samples=3"};
  ASSERT_THAT(work.Train(three + Arguments{"train.micro_batch_size=4", "out=one"}), Exits(0));
  ASSERT_THAT(work.Train(three + On(4, 4) + Arguments{"train.micro_batch_size=1"}), Exits(0));
  ExpectSameRun("run", "one");
}

// The recipe's micro-batch is the whole batch, so two ranks each take half of it.
TEST_F(Equivalence, TheSameRecipeTrainsStarAlikeOnOneRankAndOnTwo) {
  const Arguments recipe = {"train={steps: 6, batch_size: 8}", "optimizer.eps=1e-4",
                            "callbacks=[{type: specialization}, {type: sample, temperature: 0}]"};
  const Outcome one = work.Train(recipe + Arguments{"out=one"}),
                two = work.Train(recipe + On(2, 2));
  ASSERT_THAT(two, Exits(0, "micro-batches of 4"));
  ExpectSameRun("run", "one");
  EXPECT_THAT(two.out, HasSubstr("Sample 3"));
  EXPECT_EQ(two.out, one.out);
  EXPECT_EQ(two.err.find("step 6/6"), two.err.rfind("step 6/6"));
  EXPECT_FALSE(fs::exists(work / "run/.ranks"));
}

TEST_F(Equivalence, Bf16FollowsOneRank) {
  const Arguments recipe = {"train.steps=4", "precision=bf16"};
  ASSERT_THAT(work.Train(recipe + Arguments{"out=one"}), Exits(0));
  ASSERT_THAT(work.Train(recipe + On(4, 2)), Exits(0));
  const double expected = work.Metrics("one").back()["valid_loss"];
  EXPECT_NEAR(work.Metrics().back()["valid_loss"], expected, 0x1p-8 * expected);
}

TEST_F(Equivalence, ACheckpointContinuesInAnyOtherLayout) {
  const Arguments recipe = {"optimizer={schedule: constant, eps: 1e-4}", "train.batch_size=12",
                            "train.eval_every=1"};
  ASSERT_THAT(work.Train(recipe + On(4, 4) + Arguments{"train.steps=3"}), Exits(0));
  EXPECT_TRUE(fs::exists(work / "run/checkpoints/step-00000003/model-00003.safetensors"));
  ASSERT_THAT(work.Train(recipe + On(4, 4) + Arguments{"train.steps=4", "out=unbroken"}), Exits(0));
  for (const auto& [ranks, expert_ranks] : {std::pair{1, 1}, {2, 2}, {3, 1}, {4, 2}, {4, 4}}) {
    const std::string out = fmt::format("on-{}-{}", ranks, expert_ranks);
    fs::copy(work / "run", work / out, fs::copy_options::recursive);
    ASSERT_THAT(
        work.Train(recipe + On(ranks, expert_ranks) + Arguments{"train.steps=4", "out=" + out}),
        Exits(0, "from step 3"));
    ExpectSameRun(out, "unbroken");
  }
  EXPECT_TRUE(SavedTensors(work / "on-4-4") == SavedTensors(work / "unbroken"));
  EXPECT_THAT(work.Run({"generate", "run", "--max-tokens", "3"}), Exits(0));
}

TEST_F(Equivalence, AResumeThatChangesWhatRoutersSeeAtATimeIsWarnedOf) {
  ASSERT_THAT(work.Train({"train={steps: 1, micro_batch_size: 2}"}), Exits(0));
  EXPECT_THAT(work.Train(On(2) + Arguments{"train={steps: 2, micro_batch_size: 1}"}).err,
              testing::AllOf(HasSubstr("from step 1"), testing::Not(HasSubstr("warning"))));
  EXPECT_THAT(work.Train(On(2) + Arguments{"train={steps: 3, micro_batch_size: 2}"}),
              Exits(0, "was 2 and is now 4"));
}

TEST_F(Equivalence, RankZeroTrainsTheTokenizerAndTheOthersUseIt) {
  const Arguments recipe = one_gradient + Arguments{"data.tokenizer="};
  const Outcome outcome = work.Train(recipe + On(2, 2));
  ASSERT_THAT(outcome, Exits(0, "training a tokenizer"));
  ASSERT_THAT(work.Train(recipe + Arguments{"out=one"}), Exits(0));
  ExpectSameRun("run", "one");
}

TEST_F(Equivalence, SelftestFindsEveryShardsGradientsRight) {
  const nlohmann::json report = work.RunForJson(
      {"selftest", "--device", "cpu", "--ranks", "2", "--family", "gradients", "--quick"});
  EXPECT_EQ(report["ranks"], 2);
  EXPECT_EQ(report["passed"], 15);
  for (const char* own : {"model.moe.router.type=expert_choice", "model.moe.capacity_factor=0.6"}) {
    EXPECT_THAT(work.Run({"selftest", "--recipe", "tiny.yaml", "--ranks", "2", own}), Exits(0));
  }
}

class OnNccl : public Equivalence {
 protected:
  void SetUp() override {
    const Path folder = ProgramPath().parent_path() / "cuda_host";
    if (!fs::exists(folder / "libstarmoe_cuda.so")) GTEST_SKIP() << "no CUDA toolkit";
    if (!STARMOE_HAS_NCCL_DOUBLE) GTEST_SKIP() << "no nccl.h";
    on_host = fmt::format("export LD_LIBRARY_PATH='{}' TMPDIR=\"$PWD\"", folder.string());
  }

  std::string on_host;
};

TEST_F(OnNccl, KernelsOnTheHostAndTheDoubleTrainAsOneCpuRankDoes) {
  const Arguments recipe = {"train={steps: 2, recompute: true}",
                            "data={seq_len: 8, valid_samples: 3}", "optimizer.eps=1e-4"};
  ASSERT_THAT(work.Train(recipe + Arguments{"out=one"}), Exits(0));
  for (const auto& [ranks, expert_ranks] : Layouts()) {
    const std::string out = fmt::format("on-{}-{}", ranks, expert_ranks);
    ASSERT_THAT(
        work.Train(recipe + On(ranks, expert_ranks) + Arguments{"device=cuda", "out=" + out},
                   on_host),
        Exits(0, "over NCCL"));
    ExpectSameRun(out, "one");
  }
  ASSERT_THAT(
      work.Train(recipe + On(2, 1) + Arguments{"device=cuda", "cuda.overlap=false", "out=in-turn"},
                 on_host),
      Exits(0));
  ExpectSameRun("in-turn", "one");
}

// The survivor is waiting for its stream, and the time-out is ten minutes away.
TEST_F(OnNccl, AnAsynchronousErrorEndsTheWait) {
  const Arguments endless = {"train", "tiny.yaml", "device=cuda", "data.seq_len=4",
                             "train.steps=1e6"};
  const pid_t survivor = work.Start(endless, AsRank(0, 2) + on_host);
  const pid_t victim = work.Start(endless, AsRank(1, 2) + on_host);
  AwaitOrFail([&] { return fs::exists(work / "run/metrics.jsonl"); });
  kill(victim, SIGKILL);
  work.Wait(victim);
  EXPECT_THAT(work.Wait(survivor), Exits(1, "rank 1 died"));
}

TEST_F(OnNccl, SelftestChecksEveryCollectiveAndTrainsInBothPrecisions) {
  const Arguments selftest = {"selftest", "--device", "cuda", "--ranks", "4", "--only"};
  EXPECT_THAT(work.Run(selftest + Arguments{"Collective"}, on_host).out,
              HasSubstr("\n24 passed, 0 failed"));
  EXPECT_THAT(work.Run(selftest + Arguments{"Training"}, on_host).out,
              HasSubstr("\n2 passed, 0 failed"));
}

}  // namespace
}  // namespace starmoe
