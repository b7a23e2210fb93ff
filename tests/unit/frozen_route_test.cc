#include <gmock/gmock.h>
#include <omp.h>

#include "recipes/probe/probe.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

ProbeResult Probe(const TinyModel& tiny) {
  const auto sample = [&](int64_t index) { return tiny.data.train.get(index, 1); };
  const geometry::ProbeConfig config = geometry::ProbeConfig{.measures = {"frozen_route"}}.Settled(
      ProbedShapeOf(tiny.model.config(), 16));
  return ProbeModel(tiny.model, DrawSources(tiny.model, TextSamples(1000, sample), {.sources = 60}),
                    config);
}

TEST(FrozenRoutes, IdenticalExpertsTakeNoDamageFromReplacement) {
  TinyModel tiny({"model.moe.shared_width=8"});
  for (const char* name : {"layers.0.moe.experts.gate_up", "layers.0.moe.experts.down"}) {
    std::vector<float> values = tiny.Stored().at(name);
    const size_t each = values.size() / 4;
    for (size_t i = each; i < values.size(); ++i) values[i] = values[i % each];
    tiny.Set(name, values);
  }
  const ProbeResult layers = Probe(tiny)["layers"];
  EXPECT_EQ(layers[0]["damage_coverage"], 1);
  for (const char* name : {"leader_damage", "follower_damage"}) {
    EXPECT_NEAR(layers[0][name], 0, 1e-6);
    EXPECT_GT(std::abs(layers[1][name].get<double>()), 1e-4);
  }
}

TEST(ProbeBytes, MixtralsCensusFitsAWorkstationOfAnyNumberOfCores) {
  ModelConfig mixtral;
  mixtral.width = 4096;
  mixtral.moe.experts = 8;
  mixtral.moe.top_k = 2;
  const int threads = omp_get_max_threads();
  omp_set_num_threads(128);
  const int64_t bytes = ProbeBytes(mixtral, {.tokens = 1 << 18, .basis_rank = 128});
  omp_set_num_threads(threads);
  EXPECT_LT(bytes, int64_t{24} << 30);
}

TEST(FrozenRoutes, APositionThatFewTokensReachIsNoZero) {
  const TinyModel tiny({"model.moe.router.type=remoe", "model.moe.experts=8", "model.moe.top_k=4"});
  const ProbeResult last = Probe(tiny)["layers"][0]["frozen_route"].back();
  EXPECT_LT(last["tokens"], 16);
  EXPECT_TRUE(last["gain"].is_null());
  EXPECT_THAT(last["unmeasured"]["gain"].get<std::string>(), testing::HasSubstr("too few tokens"));
}

TEST(FrozenRoutes, ReplayingWholeRoutesGivesTheCleanLossWhateverTheRouterNowSays) {
  TinyModel tiny({"model.moe.router.type=linear"});
  const Sources sources = tiny.task.HeldOutSources({.sources = 2});
  const auto loss = [&](RouteDriver driver) {
    return sources.run(std::vector<int64_t>{0, 1}, {driver}, Sources::Scored::kYes)[1].sum;
  };
  std::map<int64_t, RouteDriver::Frozen> routes;
  const double clean = loss(RouteDriver::ForWatching([&](const Tensor&, const Routing& routing) {
    routes[routing.tokens.layer] = {routing.selection, routing.weights};
  }));
  tiny.Set("layers.1.moe.router.gate", tiny.Stored().at("layers.0.moe.router.gate"));
  EXPECT_NE(loss(RouteDriver::ForEvaluation()), clean);
  RouteDriver frozen = RouteDriver::ForEvaluation();
  frozen.Freeze(routes);
  EXPECT_EQ(loss(frozen), clean);
}

TEST(FrozenRoutes, StartFromSavedActivationsAndAreTheSameLayerByLayer) {
  TinyModel tiny({"model.layers=3", "model.moe.router.type=recurrent"});
  const ProbeResult whole = Probe(tiny);
  for (const int64_t spare_bytes : {int64_t{0}, int64_t{1} << 40}) {
    std::vector<int64_t> runs(3);
    tiny.model.set_memory({[&](int64_t layer) { ++runs[layer]; }, spare_bytes});
    EXPECT_EQ(Probe(tiny), whole);
    // From the embeddings on, every pass would run each layer. The first layer's changed routes
    // run all three, and the last one's only itself.
    EXPECT_LT(runs[0], runs[1]);
    EXPECT_LT(runs[1], runs[2]);
  }
}

}  // namespace
}  // namespace starmoe
