// Routers with one planted fault each, and the check that must find it.

#include <gmock/gmock.h>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "recipes/model/export.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/selftest/router_contract.h"
#include "routing/routers/top_k.h"
#include "tests/support/files.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::HasSubstr;

class FaultyRouter final : public TopKRouter {
 public:
  FaultyRouter(std::string fault, const TopKOptions& options, const RouterSetup& n,
               const Scope& scope)
      : TopKRouter(options, n, scope),
        fault_(std::move(fault)),
        gate_(scope.Parameter("gate", {n.experts, n.width}, Normal(n.init_std))),
        state_(scope.State("state", {1}, Constant(1))) {}

  Tensor Logits(const Tensor& x) const override {
    const Tensor logits = Linear(x, fault_ == "stopped" ? StopGradient(gate_) : gate_);
    if (fault_ == "dropped") return logits + 0.1 * logits.Detached();
    if (fault_ == "sliced") return logits + 0.1 * logits.Slice(0, logits.shape());
    if (fault_ == "read") return logits / Sum(logits * logits).Item();
    if (fault_ == "copied") logits.EmptyLike().Assign(logits);
    if (fault_ == "peeks_once_trained") return logits - (state_ - 1) * Mean(logits, 0);
    // Random inputs have no feature this large, but those of a model with such an embedding do.
    if (fault_ == "rare") return logits * (1 + Greater(SliceColumns(x, 0, 1), 3.9));
    if (fault_ == "writes") state_.Assign(state_ + 1);
    if (fault_ == "counts") return ++calls_ * logits;
    if (fault_ == "unsaved") return steps_ * logits;
    if (fault_ == "peeks") return logits - Mean(logits, 0);
    if (fault_ == "misshapen") return Linear(logits, gate_);
    return fault_ == "nonlinear" ? logits * logits : logits;
  }

  Tensor Input(const Tokens& tokens) const override {
    return fault_ == "centres" && tokens.training() ? tokens.x - Mean(tokens.x, 0) : tokens.x;
  }

  Tensor ExpertLoss(const Routing& routing, const LayerExperts& experts) const override {
    if (fault_ != "dropped_of_experts") return {};
    const Tensor y = experts.Outputs(routing.weights);
    return Mean(y * y.Detached());
  }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    const Selection own = TopKRouter::Select(scores, tokens);
    return fault_ == "halved" ? Selection{0.5 * own.mask, own.most_pairs} : own;
  }

  Tensor Loss(const Routing& routing, const Totals& so_far) const override {
    const double rows = static_cast<double>(routing.tokens.sequences.rows_each());
    const Tensor loss = TopKRouter::Loss(routing, so_far);
    if (fault_ == "dropped_loss") return loss + 1e-3 * Mean(Largest(routing.scores.Detached(), 1));
    return fault_ == "padded" ? loss / rows : loss;
  }

  Sums Observe(const Routing& routing) const override {
    Sums sums = TopKRouter::Observe(routing);
    if (fault_ == "averages") sums["mean"] = Mean(routing.scores, 0);
    return sums;
  }

  void UpdateAfterStep(const Totals&, const Totals&) override { ++steps_; }

  Tensor LinearGate() const override {
    return fault_ == "nonlinear" || fault_ == "none" || fault_ == "rare" ? gate_ : Tensor();
  }

 private:
  std::string fault_;
  Tensor gate_, state_;
  mutable double calls_ = 0;
  double steps_ = 1;
};

struct FaultyConfig final : TopKConfig {
  std::string fault;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Add("fault", fault, "");
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<FaultyRouter>(fault, *this, setup, scope);
  }
};

std::map<std::string, std::string> Failures(const ModelConfig& model) {
  std::map<std::string, std::string> failures;
  for (const SelftestCase& test : RouterContractCases(model)) {
    if (const CaseResult result = test.run(CpuDevice()); !result.passed)
      failures[test.name] = result.detail;
  }
  return failures;
}

class FaultyRouters : public testing::Test {
 protected:
  FaultyRouters() {
    RouterTypes().push_back({"faulty", NewPluginConfig<RouterConfig, FaultyConfig>});
  }
  ~FaultyRouters() override { RouterTypes().pop_back(); }

  static ModelConfig With(const std::string& fault) {
    return RouterContractRecipe("faulty", {"model.moe.router.fault=" + fault}).model;
  }
};

TEST(RouterContract, EveryRouterKeepsIt) {
  for (const RouterCase& router : RouterCases()) {
    EXPECT_THAT(Failures(TinyRecipe(router.overrides).model), testing::IsEmpty()) << router.name;
  }
}

TEST_F(FaultyRouters, EachFailsItsOwnCheckAlone) {
  EXPECT_THAT(Failures(With("none")), testing::IsEmpty());
  for (const auto& [fault, check] : {std::pair("dropped", "FiniteDifferences"),
                                     {"dropped_loss", "FiniteDifferences"},
                                     {"stopped", "Learning"},
                                     {"writes", "State"},
                                     {"unsaved", "Resume"},
                                     {"padded", "Padding"},
                                     {"averages", "Ranks"},
                                     {"centres", "Ranks"},
                                     {"dropped_of_experts", "FiniteDifferences"},
                                     {"nonlinear", "Export"}}) {
    EXPECT_THAT(Failures(With(fault)), testing::ElementsAre(testing::Key(check))) << fault;
  }
  EXPECT_THAT(Failures(With("peeks")), testing::Contains(testing::Key("Causality")));
  EXPECT_THAT(Failures(With("counts")), testing::Contains(testing::Key("Recompute")));
  EXPECT_THAT(Failures(With("halved")), testing::Contains(testing::Key("Selection")));
}

TEST_F(FaultyRouters, AFailureNamesTheMethodTheRouterAndTheLayer) {
  EXPECT_THAT(Failures(With("misshapen")).at("State"),
              HasSubstr("Score of the faulty router in layer 0"));
}

TEST_F(FaultyRouters, ACallThatWouldDropAGradientStopsTraining) {
  for (const auto& [fault, call] :
       {std::pair("sliced", "Slice"), {"read", "Reading values"}, {"copied", "Assign"}}) {
    for (const char* recompute : {"train.recompute=false", "train.recompute=true"}) {
      TinyModel tiny(
          {fmt::format("model.moe.router={{type: faulty, fault: {}}}", fault), recompute});
      EXPECT_THAT(
          [&] { tiny.Train(1); },
          testing::ThrowsMessage<Error>(testing::ContainsRegex(fmt::format(
              "Score of the faulty router in layer .: {}.* would drop the gradient", call))));
    }
  }
}

TEST_F(FaultyRouters, CausalityIsTriedWithTheModelsOwnState) {
  const Overrides faulty = {"model.moe.router={type: faulty, fault: peeks_once_trained}"};
  TinyModel fresh(faulty), trained(faulty);
  trained.Set("layers.1.moe.router.state", {2});
  EXPECT_TRUE(fresh.model.IsCausal());
  EXPECT_FALSE(trained.model.IsCausal());
}

TEST_F(FaultyRouters, OneThatLooksAheadIsNotTakenAtItsWord) {
  EXPECT_TRUE(With("none").moe.ProvesCausal(32));
  EXPECT_FALSE(With("peeks").moe.ProvesCausal(32));
}

TEST_F(FaultyRouters, OneThatIsNotItsGateIsNotExported) {
  const ScratchFolder folder;
  const auto export_with = [&](const std::string& fault) {
    ModelConfig model = With(fault);
    model.context = 8;
    Parameters parameters(CpuDevice(), Precision::kFp32);
    NewModel(model, Scope(parameters));
    parameters.Allocate(Parameters::Use::kInference);
    parameters.Initialize(0);
    const Tensor embedding = parameters.Stored().at("embedding").values;
    embedding.Assign(embedding + 100 * SliceRows(Identity(CpuDevice(), model.width), 0, 1));
    const auto attach = [&](const Path& own) {
      WriteFileAtomically(own / kRecipeFile, EmitYaml(Nest("model", Fields::Write(model))));
    };
    std::filesystem::create_directory(folder / fault);
    WriteCheckpoint(CpuDevice(), folder / fault,
                    {.groups = {{"model", parameters.Stored()}}, .attach = attach});
    ExportModel(StoredModel(folder / fault), {.context = 8}, folder / (fault + "_hf"));
  };
  EXPECT_NO_THROW(export_with("none"));
  EXPECT_THAT(Failures(With("rare")), testing::IsEmpty());
  for (const char* fault : {"nonlinear", "rare"}) {
    EXPECT_THAT([&] { export_with(fault); },
                testing::ThrowsMessage<Error>(HasSubstr("the export would be another model")));
  }
}

}  // namespace
}  // namespace starmoe
