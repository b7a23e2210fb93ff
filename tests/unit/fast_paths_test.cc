// Each fast path against the plain path that it replaces.

#include <gmock/gmock.h>

#include <map>
#include <set>

#include "engine/backend/watched.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "recipes/selftest/gradient_check.h"
#include "recipes/selftest/suite.h"
#include "recipes/tasks/pretrain/scorer.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

struct SeenKernels final : KernelWatcher {
  void Begin(const KernelCall& /*call*/) override {}
  void End(const KernelCall& call, const char* implementation) override {
    ++calls[call.name];
    if (std::string_view(call.name) != "Gemm") return;
    gemms[implementation].insert(call.sizes);
  }

  std::map<std::string, int> calls;
  std::map<std::string, std::set<Shape>> gemms;  // The sizes that each implementation got.
};

void ExpectSameTraining(Overrides overrides, const char* switch_off, const char* kernel) {
  SeenKernels with, without;
  TinyModel fused(overrides, {}, Watched(NewCpuBackend(), with));
  overrides.emplace_back(switch_off);
  TinyModel plain(overrides, {}, Watched(NewCpuBackend(), without));
  const Trainer::StepStats a = fused.Train(1), b = plain.Train(1);
  EXPECT_GT(with.calls[kernel], without.calls[kernel]);
  EXPECT_NEAR(a.loss, b.loss, 1e-6 * b.loss);
  EXPECT_NEAR(a.aux_loss, b.aux_loss, 1e-6 * b.aux_loss);
  for (const auto& [name, gradient] : fused.Gradients()) {
    EXPECT_LT(RelativeError(gradient, plain.Gradients().at(name)), 2e-5) << name;
  }
  const std::string basis = "layers.1.moe.router.basis";
  EXPECT_LT(RelativeError(fused.Stored().at(basis), plain.Stored().at(basis)), 1e-5);
}

TEST(Fusions, TheRouterTrainsAsItsComposedFormDoes) {
  for (const char* option :
       {"train.recompute=true", "model.moe.router.normalize_weights=true",
        "model.moe.balance_loss.type=global", "model.moe.balance_loss.type=sequence",
        "model.moe.capacity_factor=0.7", "model.moe.z_loss_weight=0.1"}) {
    SCOPED_TRACE(option);
    ExpectSameTraining({"train.micro_batch_size=2", "model.moe.balance_loss.weight=0.5", option},
                       "fuse.router=false", "SelectTopK");
  }
}

TEST(Fusions, StarLearnsAsItsComposedFormDoes) {
  for (const char* rule :
       {"model.moe.router.gha_rule=fixed", "model.moe.router.gha_rule=scale_free"}) {
    ExpectSameTraining({rule, "model.moe.router.gha_rate=0.2"}, "fuse.hebbian=false",
                       "HebbianUpdate");
  }
}

TEST(Fusions, AnOddVocabularyGivesAlignedMatMulsAndTheSameGradients) {
  for (const char* tied : {"model.tie_embeddings=true", "model.tie_embeddings=false"}) {
    ExpectSameTraining({"model.vocab_size=401", "train.micro_batch_size=2", tied},
                       "fuse.aligned_head=false", "Gemm");
  }
  SeenKernels seen;
  TinyModel({"model.vocab_size=401"}, {}, Watched(NewCpuBackend(), seen)).Train(1);
  EXPECT_THAT(seen.gemms[""], testing::Not(testing::Contains(testing::Contains(401))));
}

TEST(Fusions, EncodersTrainAsTheirComposedFormsDo) {
  for (SelftestModel& model : SelftestModels()) {
    if (model.name != "bert" && model.name != "vit") continue;
    model.recipe.model.moe.expert_dropout = 0.2;
    const auto step = [&](bool fused) {
      model.recipe.device.fuse.epilogues = fused;
      Device device(NewCpuBackend());
      return TakeFirstStep(model.recipe, model.recipe.RandomData(), device, Precision::kFp32);
    };
    const StepGradients fused = step(true), plain = step(false);
    for (const auto& [name, gradient] : fused.tensors) {
      EXPECT_LT(RelativeError(gradient.values, plain.tensors.at(name).values), 2e-5) << name;
    }
  }
}

// A subclass may edit what the fused selection gave it, or weigh other scores.
TEST(Fusions, ATopKRouterWeighsTheMaskAndScoresThatItIsGiven) {
  const TinyModel tiny({"model.moe.router.normalize_weights=true"});
  const Router& router = tiny.model.router(0);
  Device& device = tiny.model.device();
  const Tensor scores = Tensor::FromFloats(device, {1, 4}, std::array{4.0F, 4.0F, 1.0F, 1.0F});
  const Tokens tokens{Tensor::Full(device, {1, 32}, 0), Sequences(device, std::array{0}, 1),
                      Purpose::kEvaluation};
  Selection selection = router.Select(scores, tokens);
  EXPECT_THAT(router.Weigh(scores, selection).ToFloats(), testing::ElementsAre(0.5, 0.5, 0, 0));
  const Tensor others = Tensor::FromFloats(device, {1, 4}, std::array{0.0F, 200.0F, 0.0F, 0.0F});
  EXPECT_THAT(router.Weigh(others, selection).ToFloats(), testing::ElementsAre(0, 1, 0, 0));
  selection.mask = 1 - selection.mask;
  EXPECT_THAT(router.Weigh(scores, selection).ToFloats(), testing::ElementsAre(0, 0, 0.5, 0.5));
}

TEST(Fusions, WeighingStoppedScoresGivesNoGradient) {
  LoneRouter lone({"model.moe.router={type: linear}"});
  const Tape tape;
  const Routing routing = lone.Route(RandomTensor("x", {3, 32}), {3});
  EXPECT_NE(lone.router->Weigh(routing.scores, routing.selection).gradient(), nullptr);
  EXPECT_EQ(lone.router->Weigh(StopGradient(routing.scores), routing.selection).gradient(),
            nullptr);
}

TEST(Int16, ServesTheWeightsButNoRouterAndNeverFp32) {
  const auto has_side = [](int64_t side) { return testing::Contains(testing::Contains(side)); };
  for (const std::string precision : {"int16", "fp32"}) {
    SeenKernels seen;
    TinyModel({"precision=" + precision, "model.moe.experts=13"}, {},
              Watched(NewCpuBackend(), seen))
        .Train(1);
    EXPECT_THAT(seen.gemms[""], has_side(13));
    EXPECT_THAT(seen.gemms["int16"], testing::Not(has_side(13)));
    EXPECT_THAT(seen.gemms[precision == "int16" ? "int16" : ""], has_side(400));
    EXPECT_EQ(seen.gemms["int16"].empty(), precision == "fp32");
  }
}

TEST(Int16, IsCausalAndRepeatsToTheBit) {
  const Overrides int16 = {"precision=int16", "optimizer.type=muon"};
  TinyModel first(int16), second(int16), exact({"optimizer.type=muon"});
  const double loss = first.Train(3).loss, exact_loss = exact.Train(3).loss;
  second.Train(3);
  EXPECT_EQ(first.Stored(), second.Stored());
  EXPECT_NE(first.Stored(), exact.Stored());
  EXPECT_NEAR(loss, exact_loss, 1e-3);

  const auto first_states = [&](int32_t later) {
    std::vector<int32_t> ids(64, later);
    for (int32_t i = 0; i < 20; ++i) ids[i] = 7 * i;
    RouteDriver driver = RouteDriver::ForEvaluation();
    std::vector<float> states =
        first.model.Forward(ModelInput::OfTokens(ids, 64), {driver}).ToFloats();
    states.resize(size_t{20} * 32);
    return states;
  };
  EXPECT_EQ(first_states(1), first_states(399));
}

TEST(SharedPrompts, AreComputedOnceAndScoreAsIfApart) {
  std::vector<ScoreRequest> requests;
  for (int32_t question = 0; question < 3; ++question) {
    for (int32_t choice = 0; choice < 4; ++choice) {
      ScoreRequest& request = requests.emplace_back(ScoreRequest{{}, /*scored=*/1 + choice});
      for (int32_t i = 0; i < 30 + 5 * question; ++i)
        request.tokens.push_back(i < 4 ? i : question + i);
      for (int32_t i = 0; i <= choice; ++i) request.tokens.push_back(100 + choice / 2 + i);
    }
  }
  // The hash router reads the ids.
  for (const char* router : {"model.moe.router={type: star}", "model.moe.router={type: hash}"}) {
    SeenKernels seen;
    const TinyModel tiny({router}, {}, Watched(NewCpuBackend(), seen));
    std::vector<Score> apart;
    apart.reserve(requests.size());
    for (const ScoreRequest& request : requests)
      apart.push_back(ScoreAll(tiny.model, {&request, 1}, 1)[0]);
    for (const int64_t batch_tokens : {45, 1000}) {
      const std::vector<Score> scores = ScoreAll(tiny.model, requests, batch_tokens);
      for (size_t i = 0; i < scores.size(); ++i)
        EXPECT_NEAR(scores[i].log_probability, apart[i].log_probability, 2e-5) << i;
    }
    // The largest pass has the distinct tokens: 4 in common, 93 more of prompts, and 4 of each
    // question's choices.
    EXPECT_THAT(seen.gemms[""], testing::Contains(Shape{109, 64, 32}));
  }
}

}  // namespace
}  // namespace starmoe
