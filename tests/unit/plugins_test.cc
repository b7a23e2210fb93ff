// A mixer and an optimizer that are added from outside, and what the Runner and the parameters
// tell.

#include <gmock/gmock.h>

#include "engine/config/yaml.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "recipes/model/generate.h"
#include "recipes/runner/footprint.h"
#include "recipes/runner/runner.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

// Adds the previous token's state, times a matrix. Its cache is that one row.
class TokenShift final : public Mixer {
 public:
  TokenShift(const MixerSetup& n, const Scope& scope)
      : weight_(scope.Weight("weight", {n.width, n.width}, Normal(n.init_std))) {}

  Tensor Forward(const Tensor& x, const Sequences& sequences) const override {
    return Shifted(x, sequences.rows_each());
  }

  Cache NewCache(int64_t) const override {
    return [this, last = Tensor::Full(weight_.device(), {1, weight_.cols()}, 0)](const Tensor& x) {
      Tensor y = Shifted(x, x.rows());
      y.Slice(0, {1, y.cols()}).Assign(Linear(last, weight_));
      last.Assign(x.Slice(x.size() - x.cols(), {1, x.cols()}));
      return y;
    };
  }

  int64_t FlopsPerToken(int64_t) const override { return 6 * weight_.size(); }

 private:
  Tensor Shifted(const Tensor& x, int64_t length) const {
    std::vector<int32_t> earlier(x.rows());
    for (int32_t t = 0; t < x.rows(); ++t) earlier[t] = t % length == 0 ? -1 : t - 1;
    return Linear(TakeRows(x, earlier), weight_);
  }

  Tensor weight_;
};

struct TokenShiftConfig final : MixerConfig {
  std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const override {
    return std::make_unique<TokenShift>(setup, scope);
  }
};

// Plain gradient descent, with a key of its own.
class Descent final : public Optimizer {
 public:
  Descent(double scale, const Parameters& parameters) : scale_(scale), parameters_(parameters) {}

  void Update(int64_t, double learning_rate, const Tensor&) override {
    for (const Parameters::Bucket& bucket : parameters_.buckets()) {
      const double rate = learning_rate * scale_ * bucket.group.lr_scale;
      bucket.masters.Assign(bucket.masters - rate * bucket.ShardOf(bucket.gradients));
    }
  }

  NamedParts Stored() const override { return {}; }

 private:
  double scale_;
  const Parameters& parameters_;
};

struct DescentRule final : UpdateRule {
  double scale = 1;

  void Describe(Fields& f) override { f.Add("scale", scale, "Scales the rate."); }
  std::unique_ptr<Optimizer> NewOptimizer(const OptimizerConfig&,
                                          const Parameters& parameters) const override {
    return std::make_unique<Descent>(scale, parameters);
  }
};

class Plugins : public testing::Test {
 protected:
  Plugins() {
    AddPluginType(MixerTypes(), {"shift", NewPluginConfig<MixerConfig, TokenShiftConfig>});
    AddPluginType(OptimizerTypes(), {"descent", NewPluginConfig<UpdateRule, DescentRule>});
  }
  ~Plugins() override {
    MixerTypes().pop_back();
    OptimizerTypes().pop_back();
  }
};

TEST_F(Plugins, AMixerTrainsGeneratesFromItsOwnCacheAndIsCounted) {
  TinyModel tiny({"model.layers=3", "model.mixers=[{type: shift}, {type: attention}]"});
  const HostTensors before = tiny.Stored();
  tiny.Train(2);
  for (const char* name :
       {"layers.0.shift.weight", "layers.1.attention.qkv", "layers.2.shift.weight"}) {
    EXPECT_NE(tiny.Stored().at(name), before.at(name)) << name;
  }

  const std::vector<int32_t> ids = tiny.data.valid.get(0, 1).inputs;
  RouteDriver driver = RouteDriver::ForEvaluation();
  const Tensor whole =
      tiny.model.Logits(tiny.model.Forward(ModelInput::OfTokens(ids, 16), {driver}));
  Continuation continuation(tiny.model, 16);
  continuation.Feed(std::span(ids).first(5));
  for (int64_t t = 5; t < 16; ++t) {
    EXPECT_LT(RelativeError(continuation.Feed(std::span(ids).subspan(t, 1)),
                            whole.Slice(t * 400, {400}).ToFloats()),
              1e-5)
        << t;
  }

  // Attention has 4 query and 2 key heads of 8, in a width of 32, over 16 positions.
  const int64_t attention = 6 * (32 * 64 + 32 * 32 + 32 * 16), shift = 6 * 32 * 32;
  EXPECT_EQ(
      MeasureFootprint(tiny.recipe).flops_per_token,
      MeasureFootprint(TinyRecipe({"model.layers=3"})).flops_per_token + 2 * (shift - attention));
}

TEST_F(Plugins, AnOptimizerHasItsOwnKeysAndGroups) {
  TinyModel tiny(
      {"model.moe.router.type=linear",
       "optimizer={type: descent, scale: 2, lr: 0.25, warmup_steps: 0, schedule: constant}",
       "optimizer.groups=[{match: '*.router.*', lr_scale: 3}]"});
  const HostTensors before = tiny.Stored();
  tiny.Train(1);
  for (const auto& [name, gradient] : tiny.Gradients()) {
    std::vector<float> expected = before.at(name);
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] -= (name.ends_with("router.gate") ? 1.5F : 0.5F) * gradient[i];
    EXPECT_LT(RelativeError(tiny.Stored().at(name), expected), 1e-6) << name;
    EXPECT_NE(expected, before.at(name)) << name;
  }
  EXPECT_THAT([] { TinyRecipe({"optimizer.scale=3"}); },
              IsRejected("unknown key 'optimizer.scale'"));
}

TEST(Parameters, KnowTheirRoleAndLayerAndWhetherTheyTrain) {
  std::map<std::string, std::tuple<Role, int64_t, bool, bool>> known;
  ModelConfig model;
  Fields::Read(ParseYaml("{family: bert, layers: 2, labels: [a, b], moe: {layers: [1]}}", "model"),
               model);
  for (const ParameterInfo& info : ListParameters(model)) {
    known[info.name] = {info.role, info.layer.value_or(-1), info.trains(), info.IsMatrix()};
  }
  const decltype(known) expected = {
      {"positions", {Role::kEmbedding, -1, true, true}},
      {"embedding_norm_bias", {Role::kNorm, -1, true, false}},
      {"layers.0.attention.qkv", {Role::kMixer, 0, true, true}},
      {"layers.0.ffn.down", {Role::kFeedForward, 0, true, true}},
      {"layers.1.moe.experts.up", {Role::kExpert, 1, true, true}},
      {"layers.1.moe.experts.up_bias", {Role::kExpert, 1, true, false}},
      {"layers.1.moe.router.gate", {Role::kRouter, 1, true, true}},
      {"layers.1.moe.router.basis", {Role::kRouter, 1, false, true}},
      {"pooler", {Role::kPooler, -1, true, true}},
      {"head_bias", {Role::kHead, -1, true, false}}};
  for (const auto& [name, facts] : expected) EXPECT_EQ(known.at(name), facts) << name;
}

TEST(Runner, StepsValidatesAndReadsEachLayersOwnRoutes) {
  const Recipe recipe = TinyRecipe({"model.moe={experts: [3, 8], top_k: [1, 5]}"});
  Device device(recipe.device.NewBackend());
  Runner runner(recipe, recipe.RandomData(), device);
  runner.InitializeWeights();
  const double first = *runner.Validate().Scalar("valid_loss");
  Metrics metrics;
  for (int step = 0; step < 5; ++step) runner.Step(&metrics);
  EXPECT_EQ(*metrics.Scalar("router/1/experts_per_token"), 5);
  EXPECT_LT(*runner.Validate().Scalar("valid_loss"), first - 0.1);
  EXPECT_EQ(*runner.Validate().Scalar("valid_experts_per_token"), 3);

  std::vector<std::pair<int64_t, double>> seen;  // Each has the experts, and k.
  runner.ReadRoutes(runner.task().HeldOutSamples(), 32,
                    [&](const TokenBatch& sample, const Tensor& x, const Routing& routing) {
                      EXPECT_EQ(x.rows(), sample.inputs.size());
                      seen.emplace_back(routing.scores.cols(),
                                        Sum(routing.selection.mask).Item() / 16);
                    });
  EXPECT_EQ(seen, (decltype(seen){{3, 1}, {8, 5}, {3, 1}, {8, 5}}));
}

TEST(LayerSpecs, CountEachLayersOwnExperts) {
  const auto with = [](const char* moe) {
    return MeasureFootprint(TinyRecipe({moe, "model.moe.router.type=linear"}));
  };
  const Footprint even = with("model.moe={experts: 4, top_k: 2}"),
                  uneven = with("model.moe={experts: [4, 7], top_k: [1, 4]}");
  constexpr int64_t kExpert = 3 * 32 * 24, kGateRow = 32;
  EXPECT_EQ(uneven.total_parameters - even.total_parameters, 3 * (kExpert + kGateRow));
  EXPECT_EQ(uneven.active_parameters - even.active_parameters, kExpert + 3 * kGateRow);
  EXPECT_EQ(uneven.flops_per_token - even.flops_per_token, 6 * (kExpert + 3 * kGateRow));
  EXPECT_EQ(ToString(Fields::Write(TinyRecipe({"model.moe.top_k=[2, 2]"}))),
            ToString(Fields::Write(TinyRecipe())));
}

TEST(LayerSpecs, TheDefaultKIsEachLayersOwnAndADenseModelIgnoresLists) {
  EXPECT_THAT(TinyRecipe({"model.moe={experts: [1, 8], top_k: }"}).model.moe.top_k_by_layer,
              testing::ElementsAre(1, 2));
  EXPECT_TRUE(TinyRecipe({"model.moe={experts: [4, 8], layers: []}"}).model.moe.IsUniform());
}

TEST(LayerSpecs, ListsThatDoNotFitAreRefused) {
  for (const auto& [moe, problem] :
       {std::pair("{experts: [4, 4, 4]}", "experts must be one number, or 2"),
        {"{top_k: []}", "top_k must be one number, or 2"},
        {"{layers: [1, 0], top_k: [1, 2]}", "must then ascend"},
        {"{top_k: [0, 1]}", "numbers from 1"},
        {"{experts: [2, 8], top_k: 3}", "(3) cannot exceed model.moe.experts (2)"},
        {"{experts: [4, 5], router: {groups: 2}}", "must divide model.moe.experts (5)"}}) {
    const std::string change = std::string("model.moe=") + moe;
    EXPECT_THAT([&] { TinyRecipe({change}); }, IsRejected(problem));
  }
}

// A key that says nothing has its section's meaning, so a new model key is safe by default.
TEST(KeyMeaning, ComesFromTheKeyOrElseItsSection) {
  const ConfigNode keys = Fields::Write(TinyRecipe({"model.rope_scaling.type=linear"}));
  for (const auto& [key, impact] : {std::pair("model.rope_theta", Impact::kRun),
                                    {"model.moe.router.gha_rate", Impact::kRun},
                                    {"model.moe.expert_width", Impact::kShapes},
                                    {"model.init_from", Impact::kResult},
                                    {"optimizer.betas", Impact::kResult},
                                    {"optimizer.type", Impact::kRun},
                                    {"train.log_every", Impact::kRecords},
                                    {"data.cache", Impact::kInvocation},
                                    {"cuda.graphs", Impact::kInvocation}}) {
    EXPECT_EQ(keys.MeaningOf(key).impact, impact) << key;
  }
  EXPECT_TRUE(keys.MeaningOf("model.rope_scaling.factor").changes_logits);
  EXPECT_FALSE(keys.MeaningOf("model.rope_scaling.low_turns").changes_logits);
  EXPECT_FALSE(keys.MeaningOf("model.moe.balance_loss.weight").changes_logits);
}

}  // namespace

}  // namespace starmoe
