// What can only be seen from inside a rank.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/ops/collectives.h"
#include "engine/ops/math.h"
#include "engine/selftest/collective_cases.h"
#include "engine/tensor/tape.h"
#include "recipes/runner/footprint.h"
#include "recipes/runner/runner.h"
#include "tests/distributed/ranks.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

Tensor Drawn(Device& device, const std::string& name, const Shape& shape, double scale = 1) {
  std::vector<float> values(ElementCount(shape));
  Normal(scale)(Random(0, name), shape, values);
  return Tensor::FromFloats(device, shape, values);
}

class EveryRouterAcrossRanks : public WithEveryRouter {};
STARMOE_FOR_EVERY_ROUTER(EveryRouterAcrossRanks);

// A straight-through gradient is no derivative, so finite differences cannot check it.
std::vector<RouterCase> DifferentiableRouters() {
  std::vector<RouterCase> cases = RouterCases();
  std::erase_if(cases, [](const RouterCase& c) { return c.straight_through; });
  return cases;
}

class DifferentiableRouterAcrossRanks : public WithEveryRouter {};
INSTANTIATE_TEST_SUITE_P(Routers, DifferentiableRouterAcrossRanks,
                         testing::ValuesIn(DifferentiableRouters()),
                         [](const auto& test) { return test.param.name; });

// Through the exchange and back, with the selection replayed. Each tensor moves along its gradient.
TEST_P(DifferentiableRouterAcrossRanks, TheTasksGradientMatchesFiniteDifferences) {
  const ModelConfig model = TinyRecipe(With({})).model;
  OnThreads(2, 2, [&](const Rendezvous& ranks) {
    Device device(TinyRecipe().device.NewBackend(), ranks);
    Parameters parameters(device, Precision::kFp32);
    const MoeLayer layer(0, model.moe, model.vocab_size, {model.init_std, model.init_std},
                         Scope(parameters));
    parameters.Allocate(Parameters::Use::kTraining);
    parameters.Initialize(0);
    const std::string own = std::to_string(ranks.mesh.rank);
    const Tensor x = Drawn(device, "x" + own, {12, 32}), direction = Drawn(device, own, {12, 32});
    const std::vector<int32_t> ids(12);
    RouteStep step(0, 1, /*reported=*/false);
    RouteDriver driver(step, ranks.mesh.rank, 1);
    const auto task = [&] { return layer.Forward(x, {device, ids, 12}, driver) * direction; };

    for (const Parameters::Bucket& bucket : parameters.buckets()) {
      for (const Parameters::Member& member : bucket.members) {
        if (!member.info.name.starts_with("router.")) continue;
        const auto gradient_at = [&](float weight) {
          member.value.gradient()->Take();
          Tape tape;
          Minimize(task(), weight);
          tape.Backward();
          return SumOverRanks({member.value.gradient()->Take()})[0];
        };
        const Tensor with_task = gradient_at(1);
        const Tensor gradient = with_task - gradient_at(0), start = StopGradient(member.value) * 1;
        const double length = std::sqrt(Sum(gradient * gradient).Item());
        // A weak gradient needs a longer step to rise above fp32's rounding.
        const double size = std::clamp(Sqrt(Sum(start * start)).Item(), 0.05F, 1.0F);
        const double h = 0x1p-6 * size * std::clamp(8 / length, 1.0, 8.0);
        const auto objective = [&](double distance) {
          member.value.Assign(start + gradient * (distance / length));
          const std::vector<float> terms = task().ToFloats();
          return SumOverRanks(device, {std::accumulate(terms.begin(), terms.end(), 0.0)})[0];
        };
        const auto slope = [&](double reach) {
          const double above = objective(reach);
          return (above - objective(-reach)) / (2 * reach);
        };
        // Richardson's extrapolation takes out the curvature of so long a step.
        const double near = slope(h / 2), derivative = (4 * near - slope(h)) / 3;
        EXPECT_NEAR(derivative, length, 2e-3 * length) << member.info.name;
        objective(0);
      }
    }
  });
}

TEST_P(EveryRouterAcrossRanks, EveryRankKeepsTheSameBitsOfItsTensors) {
  std::vector<HostTensors> seen(4);
  OnThreads(4, 2, [&](const Rendezvous& ranks) {
    TinyModel tiny(With({"train.batch_size=8", "train.micro_batch_size=1"}), ranks);
    tiny.Train(5);
    HostTensors& own = seen[ranks.mesh.rank];
    for (const auto& [name, part] : tiny.parameters.Stored()) own[name] = part.values.ToFloats();
    for (const Parameters::Bucket& bucket : tiny.parameters.buckets()) {
      for (const Parameters::Member& member : bucket.members) {
        own[member.info.name] = member.value.ToFloats();
        if (bucket.holders != Peers::kAll) own.erase(member.info.name);
      }
    }
  });
  for (const HostTensors& own : seen) EXPECT_TRUE(own == seen[0]);
}

TEST(Sharding, CheckPredictsEachRanksMemoryAndItFallsAsTheFormulaSays) {
  // The hash router keeps the load near balance.
  const Overrides overrides = {"precision=bf16", "model.moe.expert_width=512",
                               "model.moe.router.type=hash", "data.seq_len=64",
                               "train={batch_size: 32, micro_batch_size: 4}"};
  const Recipe recipe = TinyRecipe(overrides);
  for (const auto& [count, expert_ranks] : {std::pair{1, 1}, {4, 1}, {4, 2}, {4, 4}}) {
    const Footprint predicted = MeasureFootprint(recipe, {0, count, expert_ranks});
    // bf16 values and fp32 gradients where a weight is held; a master and two moments at its owner.
    const double all = static_cast<double>(predicted.total_parameters),
                 experts = 2 * 4 * 3 * 512 * 32;
    const double formula = 6 * (all - experts + experts / expert_ranks) + 12 * all / count;
    EXPECT_NEAR(predicted.state_bytes, formula, 0.1 * formula);
    OnThreads(count, expert_ranks, [&](const Rendezvous& ranks) {
      TinyModel tiny(overrides, ranks);
      tiny.Train(3, /*diagnose=*/true);
      EXPECT_NEAR(tiny.device.allocator().usage().held_bytes, predicted.bytes(),
                  0.01 * predicted.bytes());
    });
  }
}

TEST(Sharding, TheBytesSentAreThoseOfTheFormula) {
  const Overrides overrides = {"precision=bf16", "model.moe.expert_width=512", "data.seq_len=256",
                               "model.moe.router.type=hash",
                               "train={batch_size: 16, micro_batch_size: 2}"};
  for (const int shared_by : {1, 2, 4}) {
    std::atomic<int64_t> sent = 0, all = 0;
    OnThreads(4, shared_by, [&](const Rendezvous& ranks) {
      TinyModel tiny(overrides, ranks);
      sent += tiny.Train(1).sent_bytes;
      all = tiny.parameters.trained_count();
    });
    const double experts = 2 * 4 * 3 * 512 * 32, dense = static_cast<double>(all) - experts;
    const double rows = 2 * 2 * 4 * 256;  // Layers, k and a rank's tokens.
    const double formula = 6 * (dense * 3 / 4 + experts * (1.0 / shared_by - 1.0 / 4)) +
                           4 * rows * 32 * 2 * (1 - 1.0 / shared_by);
    EXPECT_NEAR(static_cast<double>(sent) / 4, formula, 0.02 * formula) << shared_by;
  }
}

// Notes how many exchanges of rows, which mark the layers, came before each reduction.
class Recorder final : public Communicator {
 public:
  using Communicator::Communicator;

  int exchanges = 0;
  std::vector<int> reductions;

 private:
  // The peer has the same offsets as this rank.
  void DoAllGather(Peers peers, View own, View x) override {
    for (int64_t peer = 0; peer < mesh().Size(peers); ++peer) {
      std::memmove(PartOf(peers, x, peer).data, own.data, own.size() * SizeOf(own.dtype));
    }
  }
  void DoAllToAll(Peers, std::span<const Transfer>, std::span<const Transfer> receives) override {
    for (const Transfer& receive : receives)
      std::fill_n(receive.data.Row<float>(), receive.data.size(), 0);
    ++exchanges;
  }
  void DoStartReduceScatter(Peers, View) override { reductions.push_back(exchanges); }
};

TEST(Sharding, ReductionsStartWhileTheLastBackwardPassGoesOn) {
  const Recipe recipe = TinyRecipe({"model={layers: 3, width: 256}", "model.moe.expert_width=3000",
                                    "train={batch_size: 8, micro_batch_size: 1}"});
  Device device(recipe.device.NewBackend());
  device.Connect(std::make_unique<Recorder>(Rendezvous{{0, 4, 2}}));
  Runner runner(recipe, recipe.RandomData(), device);
  runner.InitializeWeights();
  runner.Step();
  // Two passes of twelve exchanges each; the second one's backward begins after the eighteenth.
  const std::vector<int>& reductions = static_cast<Recorder&>(device.communicator()).reductions;
  EXPECT_EQ(reductions.size(), runner.parameters().buckets().size());
  EXPECT_THAT(reductions, testing::Each(testing::Gt(18)));
  EXPECT_THAT(reductions, testing::IsSupersetOf({19, 21, 23}));
}

TEST(Collectives, ARankThatLeavesSharedMemoryEndsTheWait) {
  OnThreads(2, 1, [](const Rendezvous& ranks) {
    Device device(TinyRecipe().device.NewBackend(), ranks);
    if (ranks.mesh.leads()) {
      EXPECT_THAT([&] { WaitForRanks(device); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("rank 1 has left")));
    }
  });
}

TEST(Collectives, TheSelftestPassesOnGlooAndFailsWhereNothingMoves) {
  const auto check_all = [](const Rendezvous& ranks) {
    Device device(TinyRecipe().device.NewBackend(), ranks);
    for (const CollectiveCase& collective : CollectiveCases(ranks.mesh)) {
      EXPECT_EQ(collective.check(device).detail, "") << collective.name;
    }
    WaitForRanks(device);
  };
  OnThreads(6, 3, check_all);
  setenv("GLOO_SOCKET_IFNAME", "lo", /*replace=*/1);
  OnThreads(6, 3, check_all, /*apart=*/true);
  unsetenv("GLOO_SOCKET_IFNAME");
  Device device(TinyRecipe().device.NewBackend());
  device.Connect(std::make_unique<Communicator>(Rendezvous{{0, 4, 2}}));
  ASSERT_EQ(CollectiveCases(device.mesh()).size(), 24);
  for (const CollectiveCase& collective : CollectiveCases(device.mesh())) {
    if (collective.name.ends_with("_1")) continue;  // Memory could hold one right value by chance.
    EXPECT_FALSE(collective.check(device).passed) << collective.name;
  }
}

}  // namespace
}  // namespace starmoe
