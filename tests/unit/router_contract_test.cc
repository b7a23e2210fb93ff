// What every registered router must satisfy. tests/e2e adds resuming and the CUDA back end, and
// tests/parity the comparison with PyTorch.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/cross_entropy.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "recipes/model/generate.h"
#include "recipes/runner/footprint.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::Each;

class EveryRouter : public WithEveryRouter {};
STARMOE_FOR_EVERY_ROUTER(EveryRouter);

bool IsOfRouter(const std::string& name) { return name.find(".router.") != std::string::npos; }

bool IsZero(std::span<const float> values) {
  return std::ranges::count(values, 0) == std::ssize(values);
}

std::vector<float> Slopes(const Tensor& of, const std::function<double()>& objective) {
  constexpr float kStep = 0x1p-8F;
  std::vector<float> values = of.ToFloats(), slopes;
  for (float& value : values) {
    const float centre = value;
    const auto at = [&](float moved) {
      value = moved;
      of.Upload(values);
      return objective();
    };
    slopes.push_back((at(centre + kStep) - at(centre - kStep)) / (2 * kStep));
    at(centre);
  }
  return slopes;
}

// The test differentiates the router's weights and loss, with the selection replayed.
TEST_P(EveryRouter, GradientsMatchFiniteDifferences) {
  Overrides narrow = With({"model.width=4"});
  if (GetParam().name == "recurrent") narrow.emplace_back("model.moe.router.state_width=4");
  LoneRouter lone(narrow);
  std::map<std::string, Tensor> inputs;
  for (const Parameters::Bucket& bucket : lone.parameters.buckets()) {
    for (const auto& [info, value, initializer, first, offset] : bucket.members) {
      // A large tensor of large values would have slopes too slight to see in fp32.
      const double scale = std::min(0.5, 1.5 / std::sqrt(value.size()));
      value.Assign(scale * RandomTensor(info.name, value.shape()));
      inputs[info.name] = value;
    }
  }
  Tensor& x = inputs["x"] = RandomTensor("tokens", {7, 4});
  x.set_gradient(std::make_shared<Gradient>(x));
  const Tensor direction = RandomTensor("direction", {7, lone.router->setup().experts}) *
                           (GetParam().straight_through ? 0 : 1);
  const auto task_loss = [&](const Routing& r) { return r.weights * r.selection.mask * direction; };
  {
    Tape tape;
    Minimize(task_loss(lone.Route(x, {3, 4})));
    tape.Backward();
  }
  const auto objective = [&] {
    const Routing routing = lone.Replay(x);
    const Tensor own = lone.OwnLoss(routing);
    return double{Sum(task_loss(routing)).Item()} + (own ? own.Item() : 0);
  };
  for (const auto& [name, input] : inputs) {
    const Tensor gradient = input.gradient()->Take();
    EXPECT_LT(RelativeError(gradient ? gradient.ToFloats() : std::vector<float>(input.size()),
                            Slopes(input, objective)),
              2e-3)
        << name;
  }
}

// What the task adds to the gradient of the router's own losses.
TEST_P(EveryRouter, LearnsFromTheTaskAtTop1) {
  Overrides overrides = With({"model.moe.top_k=1"});
  const ConfigNode moe = Fields::Write(TinyRecipe(overrides).model.moe);
  if (moe.Find("router.normalize_weights") != nullptr) {
    overrides.emplace_back("model.moe.router.normalize_weights=false");
  }
  const auto gradients = [&](float task_weight) {
    LoneRouter lone(overrides);
    Tape tape;
    const Routing routing = lone.Route(RandomTensor("tokens", {16, 32}));
    Minimize(routing.weights * routing.selection.mask *
                 RandomTensor("direction", routing.weights.shape()),
             task_weight);
    tape.Backward();
    HostTensors taken;
    for (const Parameters::Bucket& bucket : lone.parameters.buckets()) {
      for (const auto& [info, value, initializer, first, offset] : bucket.members) {
        // These two learn only from a second layer, and from a whole model's backward pass.
        if (info.name.ends_with("gru.hidden") || info.name == "estimator") continue;
        taken[info.name] = value.gradient()->Take().ToFloats();
      }
    }
    return taken;
  };
  const HostTensors without_task = gradients(0);
  for (const auto& [name, gradient] : gradients(1)) {
    EXPECT_GT(RelativeError(without_task.at(name), gradient), 1e-2) << name;
  }
}

TEST_P(EveryRouter, RecomputeChangesNoBit) {
  for (const char* precision : {"precision=fp32", "precision=bf16"}) {
    Overrides overrides =
        With({precision, "train.micro_batch_size=2", "model.moe.z_loss_weight=0.01"});
    TinyModel stored(overrides);
    overrides.emplace_back("train.recompute=true");
    TinyModel recomputed(overrides);
    EXPECT_EQ(stored.Train(4, true).aux_loss, recomputed.Train(4, true).aux_loss);
    EXPECT_TRUE(stored.Stored() == recomputed.Stored()) << precision;
    Metrics once, twice;
    stored.task.Diagnose(once);
    recomputed.task.Diagnose(twice);
    EXPECT_EQ(once.entries(), twice.entries());
  }
}

TEST_P(EveryRouter, EvaluationAndDiagnosticsChangeNoBit) {
  TinyModel left_alone(With({})), watched(With({}));
  left_alone.Train(10);
  for (int step = 0; step < 10; ++step) {
    watched.Train(1, /*diagnose=*/true);
    Metrics metrics;
    watched.task.Evaluate(2, metrics);
    watched.task.Diagnose(metrics);
    ASSERT_NE(metrics.Scalar("valid_loss"), nullptr);
  }
  EXPECT_TRUE(left_alone.Stored() == watched.Stored());
}

TEST_P(EveryRouter, StaysInFp32UnderBf16AndFollowsFp32) {
  TinyModel narrow(With({"precision=bf16"})), wide(With({}));
  for (const Parameters::Bucket& bucket : narrow.parameters.buckets()) {
    for (const Parameters::Member& member : bucket.members) {
      EXPECT_TRUE(!IsOfRouter(member.info.name) || member.value.dtype() == DType::kF32)
          << member.info.name;
    }
  }
  const double loss = wide.Train(3).loss;
  EXPECT_NEAR(narrow.Train(3).loss, loss, 0x1p-8 * loss);

  const LoneRouter lone(With({}));
  const Tensor x = Cast(RandomTensor("x", {9, 32}), DType::kBF16);
  EXPECT_EQ(lone.Evaluate(x).scores.ToFloats(),
            lone.Evaluate(Cast(x, DType::kF32)).scores.ToFloats());
}

// One token leaves most experts without any, and a different few each step.
TEST_P(EveryRouter, AnExpertHasAGradientOnlyIfItHadAToken) {
  TinyModel tiny(With({"model.moe.experts=8", "data.seq_len=1", "train.batch_size=1"}));
  const bool trains_all = GetParam().name == "gate_losses";  // The ERC loss reads every gate.
  for (int step = 0; step < 6; ++step) {
    tiny.Train(1, /*diagnose=*/true);
    Metrics metrics;
    tiny.task.Diagnose(metrics);
    const std::vector<double>& load = *metrics.List("router/1/load");
    for (const char* name : {"layers.1.moe.experts.gate_up", "layers.1.moe.experts.down"}) {
      const std::vector<float> gradient = tiny.Gradients().at(name);
      const size_t each = gradient.size() / load.size();
      for (size_t e = 0; e < load.size(); ++e) {
        if (trains_all && std::string_view(name).ends_with("gate_up")) continue;
        EXPECT_EQ(IsZero(std::span(gradient).subspan(e * each, each)), load[e] == 0) << name << e;
      }
    }
  }
}

TEST_P(EveryRouter, ATokenWithNoExpertGetsZeroAndEveryPairIsAccountedFor) {
  const ModelConfig model = TinyRecipe(With({"model.moe.capacity_factor=0.3"})).model;
  Parameters parameters(CpuDevice(), Precision::kFp32);
  const MoeLayer layer(0, model.moe, model.vocab_size, {model.init_std, model.init_std},
                       Scope(parameters));
  parameters.Allocate(Parameters::Use::kTraining);
  parameters.Initialize(0);
  std::vector<int32_t> ids(40);
  std::iota(ids.begin(), ids.end(), 0);
  RouteStep step(0, 1, /*reported=*/true);
  RouteDriver driver(step, 0, 1);
  Tape tape;
  const Tensor y = layer.Forward(RandomTensor("x", {40, 32}), {CpuDevice(), ids, 20}, driver);
  Minimize(y * y);
  tape.Backward();
  for (const auto& bucket : parameters.buckets()) {
    EXPECT_TRUE(std::isfinite(Sum(bucket.gradients).Item()));
  }

  const Selection& selection = driver.choices().at(0).selection;
  const Tensor kept = Matrix(4, Planned(driver.choices().at(0).plan));
  const Tensor wanted = SliceColumns(selection.mask, 0, 4);
  const Tensor copies = Sum(SliceColumns(selection.mask, 4, model.moe.router->Free().identity), 1);
  const std::vector<float> is_routed = Greater(Sum(kept, 1) + copies, 0).ToFloats();
  EXPECT_THAT(is_routed, testing::Contains(0));
  EXPECT_EQ(Greater(Sum(y * y, 1), 0).ToFloats(), is_routed);
  EXPECT_THAT(Sum(kept, 0).ToFloats(), Each(testing::Le(6)));  // 0.3 * 40 * 2 / 4
  EXPECT_THAT(Greater(kept, wanted).ToFloats(), Each(0));
  Metrics metrics;
  step.Report(metrics);
  const double selected = Sum(wanted).Item();
  EXPECT_EQ(Sum(kept).Item() + *metrics.Scalar("router/0/dropped_pairs"), selected);
  EXPECT_LE(selected, selection.most_pairs);
}

// The first `count` hidden states of the first of the sequences.
std::vector<float> Evaluated(TinyModel& tiny, std::span<const int32_t> ids, int64_t count,
                             RouteDriver driver = RouteDriver::ForEvaluation()) {
  const Sequences sequences(tiny.device, ids, std::min<int64_t>(16, std::ssize(ids)));
  return tiny.model.Forward(sequences, {driver}).Slice(0, {count, 32}).ToFloats();
}

TEST_P(EveryRouter, EvaluationIsCausalOrSaysThatItIsNot) {
  TinyModel tiny(With({}));
  tiny.Train(5);
  std::vector<int32_t> ids = tiny.data.valid.get(0, 2).inputs;
  const std::vector<float> before = Evaluated(tiny, ids, 12);
  std::fill(ids.begin() + 12, ids.end(), 7);
  Metrics metrics;
  tiny.task.Evaluate(2, metrics);
  EXPECT_EQ(RelativeError(Evaluated(tiny, ids, 12), before) > 1e-5,
            metrics.Scalar("non_causal") != nullptr);
}

TEST_P(EveryRouter, EvaluationCountsTheExpertsThatItUsed) {
  TinyModel tiny(With({}));
  tiny.Train(5);
  Metrics metrics;
  tiny.task.Evaluate(5, metrics);
  RouteDriver driver = RouteDriver::ForEvaluation();
  tiny.model.Forward({tiny.device, tiny.data.valid.get(0, 5).inputs, 16}, {driver});
  double pairs = 0;
  for (const auto& [layer, choice] : driver.choices()) pairs += choice.plan.offsets.ToInts().back();
  ASSERT_NE(metrics.Scalar("valid_experts_per_token"), nullptr);
  EXPECT_DOUBLE_EQ(*metrics.Scalar("valid_experts_per_token"), pairs / (2 * 5 * 16));
}

TEST_P(EveryRouter, GenerationTokenByTokenIsTheWholePass) {
  TinyModel tiny(With({}));
  tiny.Train(5);
  const std::vector<int32_t> ids = tiny.data.valid.get(0, 1).inputs;
  const Tensor hidden = Matrix(32, Evaluated(tiny, ids, 16, RouteDriver::ForGeneration()));
  const Tensor head = Matrix(32, tiny.model.head().ToFloats());
  Continuation continuation(tiny.model, 16);
  std::vector<float> logits;
  for (const int32_t& id : ids) {
    std::ranges::copy(continuation.Feed(std::span(&id, 1)), std::back_inserter(logits));
  }
  EXPECT_LT(RelativeError(logits, Linear(hidden, head).ToFloats()), 1e-5);
}

struct PaddedStep {
  std::vector<float> losses;
  Metrics metrics;
  HostTensors tensors;  // Gradients, and the routers' tensors after their updates.
};

// Sequences of 5 and 3 tokens.
PaddedStep StepWithPadding(const Overrides& overrides, int64_t rows_each) {
  TinyModel tiny(overrides);
  const std::vector<int64_t> lengths = {5, 3};
  std::vector<int32_t> ids(2 * rows_each, rows_each), targets(ids.size(), -1);
  for (int32_t b = 0; b < 2; ++b) {
    for (int32_t i = 0; i < lengths[b]; ++i) {
      ids[b * rows_each + i] = 100 + 10 * b + i;
      targets[b * rows_each + i] = 200 + i;
    }
  }
  RouteStep routes(0, 3, /*reported=*/true);
  RouteDriver driver(routes, 0, 1);
  PaddedStep step;
  tiny.parameters.ExpectLastPass();
  {
    Tape tape;
    const Tensor hidden = tiny.model.Forward({tiny.device, ids, rows_each, lengths}, {driver});
    const Tensor targeted = Tensor::FromInts(tiny.device, targets);
    step.losses = {Sum(LinearCrossEntropy(hidden, tiny.model.head(), targeted, 1)).Item(),
                   driver.aux_loss() ? driver.aux_loss().Item() : 0};
    tape.Backward();
  }
  tiny.parameters.FinishGradients();
  routes.UpdateRouters();
  routes.Report(step.metrics);
  step.tensors = tiny.Gradients();
  for (const auto& [name, values] : tiny.Stored()) {
    if (IsOfRouter(name)) step.tensors[name + " itself"] = values;
  }
  return step;
}

TEST_P(EveryRouter, PaddingChangesNothing) {
  const Overrides overrides = With({"model.moe.capacity_factor=0.8"});
  const PaddedStep little = StepWithPadding(overrides, 8), much = StepWithPadding(overrides, 64);
  for (int i = 0; i < 2; ++i)
    EXPECT_NEAR(much.losses[i], little.losses[i], 1e-5 * little.losses[i]);
  for (const std::string layer : {"router/0/", "router/1/"}) {
    EXPECT_EQ(*much.metrics.List(layer + "load"), *little.metrics.List(layer + "load"));
    for (const char* name : {"dropped_pairs", "experts_per_token", "unrouted_share"}) {
      EXPECT_EQ(*much.metrics.Scalar(layer + name), *little.metrics.Scalar(layer + name)) << name;
    }
  }
  for (const auto& [name, values] : little.tensors) {
    EXPECT_LT(RelativeError(much.tensors.at(name), values), 1e-5) << name;
  }
}

// However many experts the tokens take, and in evaluation too.
TEST_P(EveryRouter, MemoryIsSteadyAndAsPredicted) {
  TinyModel tiny(With({"train.micro_batch_size=2", "data.valid=[held_out]"}));
  const Allocator::Usage& usage = tiny.device.allocator().usage();
  const auto train_and_evaluate = [&](int64_t steps) {
    tiny.Train(steps, /*diagnose=*/true);
    Metrics metrics;
    tiny.task.Evaluate(2, metrics);
    tiny.task.Diagnose(metrics);
  };
  train_and_evaluate(5);
  const auto predicted = static_cast<double>(MeasureFootprint(tiny.recipe).bytes());
  EXPECT_NEAR(usage.held_bytes, predicted, 0.1 * predicted);
  train_and_evaluate(4);
  const int64_t allocations = usage.system_allocations;
  train_and_evaluate(10);
  EXPECT_EQ(usage.system_allocations, allocations);
}

}  // namespace
}  // namespace starmoe
