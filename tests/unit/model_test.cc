#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>

#include "engine/base/error.h"
#include "engine/ops/linear.h"
#include "recipes/model/generate.h"
#include "recipes/runner/footprint.h"
#include "tests/support/tensors.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

TEST(Model, OneExpertIsTheDenseModel) {
  TinyModel sparse({"model.moe={experts: 1, top_k: 1}"});
  TinyModel dense({"model.moe.layers=[]", "model.ffn_width=24"});
  const auto sparse_name = [](const std::string& name) {
    return absl::StrReplaceAll(name, {{".ffn.", ".moe.experts."}});
  };
  const HostTensors weights = sparse.Stored();
  for (const auto& [name, unused] : dense.Stored()) dense.Set(name, weights.at(sparse_name(name)));

  EXPECT_NEAR(sparse.Train(1).loss, dense.Train(1).loss, 1e-5);
  const HostTensors gradients = sparse.Gradients();
  for (const auto& [name, gradient] : dense.Gradients()) {
    EXPECT_LT(RelativeError(gradients.at(sparse_name(name)), gradient), 1e-5) << name;
  }
}

TEST(Model, ADivergedStepChangesNoWeight) {
  TinyModel tiny({"model.moe.router.type=linear"});
  tiny.Train(1);
  tiny.Set("norm", std::vector(32, 3e38F));
  const HostTensors before = tiny.Stored();
  EXPECT_THAT([&] { tiny.Train(1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("diverged")));
  EXPECT_EQ(tiny.Stored(), before);
}

TEST(Model, AccumulationGivesTheWholeBatchsGradient) {
  const Overrides common = {"model.moe.router.type=linear", "model.moe.balance_loss.weight=0",
                            "model.moe.z_loss_weight=0.1", "model.tie_embeddings=true"};
  Overrides in_parts = common;
  in_parts.emplace_back("train.micro_batch_size=1");
  TinyModel whole(common), parts(in_parts);
  const Trainer::StepStats expected = whole.Train(1), actual = parts.Train(1);
  EXPECT_NEAR(actual.loss, expected.loss, 1e-5);
  EXPECT_NEAR(actual.aux_loss, expected.aux_loss, 1e-6);
  const HostTensors gradients = parts.Gradients();
  for (const auto& [name, gradient] : whole.Gradients()) {
    EXPECT_LT(RelativeError(gradients.at(name), gradient), 1e-5) << name;
  }
}

// Large enough that every kernel is split among the threads.
TEST(Model, ASeedAndAThreadCountFixEveryBit) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(3);
  const auto trained = [](const char* seed) {
    TinyModel tiny({seed, "precision=bf16", "model.width=96", "data.seq_len=150"});
    tiny.Train(3);
    return tiny.Stored();
  };
  const HostTensors first = trained("seed=1");
  EXPECT_TRUE(trained("seed=1") == first);
  EXPECT_FALSE(trained("seed=2") == first);
  omp_set_num_threads(threads);
}

TEST(Model, SteadyStepsAllocateNothingAndHoldWhatWasPredicted) {
  for (const char* recompute : {"train.recompute=false", "train.recompute=true"}) {
    TinyModel tiny({recompute, "train.micro_batch_size=2", "precision=bf16"});
    const Allocator::Usage& usage = tiny.device.allocator().usage();
    tiny.Train(2, /*diagnose=*/true);
    const auto predicted = static_cast<double>(MeasureFootprint(tiny.recipe).bytes());
    EXPECT_NEAR(usage.held_bytes, predicted, 0.01 * predicted);
    tiny.Train(2);
    const int64_t allocations = usage.system_allocations;
    tiny.Train(8);
    tiny.Train(8, /*diagnose=*/true);
    EXPECT_EQ(usage.system_allocations, allocations);
  }
}

TEST(Footprint, RecomputeSavesActivations) {
  const auto bytes = [](const char* recompute) {
    return MeasureFootprint(TinyRecipe({recompute, "model.layers=12"})).activation_bytes;
  };
  EXPECT_LT(3 * bytes("train.recompute=true"), bytes("train.recompute=false"));
}

TEST(Footprint, MoreExpertsAddOnlyTheRoutersFlops) {
  const auto with = [](const char* experts) {
    return MeasureFootprint(TinyRecipe({experts, "model.moe.router.type=linear"}));
  };
  const Footprint four = with("model.moe.experts=4"), eight = with("model.moe.experts=8");
  constexpr int64_t kNewGateWeights = 2 * 4 * 32;
  EXPECT_EQ(eight.flops_per_token - four.flops_per_token, 6 * kNewGateWeights);
  EXPECT_EQ(eight.active_parameters - four.active_parameters, kNewGateWeights);
  EXPECT_EQ(eight.total_parameters - four.total_parameters, kNewGateWeights + 2 * 4 * 3 * 32 * 24);
}

// Apart from the embedding and the norms, each active weight multiplies each token once.
TEST(Footprint, FlopsAgreeWithTheDeclaredWeights) {
  const Footprint mixed = MeasureFootprint(TinyRecipe(
      {"model.head_dim=6", "model.moe={layers: [1], shared_width: 10, router: {type: linear}}"}));
  const int64_t multiplying = mixed.active_parameters - 400 * 32 - 5 * 32;
  EXPECT_EQ(mixed.flops_per_token, 6 * multiplying + 6 * 2 * (4 * 6) * 16);
}

TEST(Footprint, ThePapersModelsHaveThePapersSizes) {
  const Footprint small = MeasureFootprint(LoadRecipe("star_182m", {"device=cuda"}));
  EXPECT_EQ(small.active_parameters / 1'000'000, 182);
  EXPECT_EQ(small.total_parameters / 1'000'000, 777);
  EXPECT_NEAR(MeasureFootprint(LoadRecipe("star_469m", {"device=cuda"})).active_parameters, 469e6,
              1.1e6);
}

std::vector<float> LastLogits(TinyModel& tiny, std::span<const int32_t> tokens) {
  RouteDriver driver = RouteDriver::ForEvaluation();
  const Tensor hidden = tiny.model.Forward({tiny.device, tokens, std::ssize(tokens)}, {driver});
  return Linear(hidden.Slice(hidden.size() - hidden.cols(), {1, hidden.cols()}), tiny.model.head())
      .ToFloats();
}

TEST(Decoder, TheCacheGivesTheLogitsOfAWholePass) {
  TinyModel tiny;
  const std::vector<int32_t> all = tiny.data.train.get(0, 5).inputs;
  const std::span tokens(all);
  Continuation continuation(tiny.model, 70);
  EXPECT_LT(RelativeError(continuation.Feed(tokens.first(5)), LastLogits(tiny, tokens.first(5))),
            1e-5);
  for (size_t seen = 6; seen <= 70; ++seen) {
    EXPECT_LT(RelativeError(continuation.Feed(tokens.subspan(seen - 1, 1)),
                            LastLogits(tiny, tokens.first(seen))),
              1e-5)
        << seen;
  }
  // The context is full, so it goes on from the later half.
  EXPECT_LT(RelativeError(continuation.Feed(tokens.subspan(70, 1)),
                          LastLogits(tiny, tokens.subspan(36, 35))),
            1e-5);
}

TEST(SampleToken, FollowsTheTemperedDistributionOfTheTopTokens) {
  const std::vector<float> logits = {0, 2 * std::log(3.0F), -1, 2 * std::log(6.0F)};
  std::vector<int> counts(4);
  for (int i = 0; i < 100; ++i)
    ++counts[SampleToken(logits, {.temperature = 2, .top_k = 3}, (i + 0.5) / 100)];
  EXPECT_THAT(counts, testing::ElementsAre(10, 30, 0, 60));
  EXPECT_EQ(SampleToken(logits, {.temperature = 0}, 0.999), 3);
}

}  // namespace
}  // namespace starmoe
