#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "engine/config/yaml.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/recipe/recipe.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

class RecipeFile : public testing::Test {
 protected:
  Recipe Load(const std::string& text, const std::vector<std::string>& overrides = {}) const {
    return LoadRecipe(folder.Write("demo.yaml", text), overrides);
  }

  std::string Resolved(const std::string& text) const {
    return EmitYaml(Fields::Write(Load(text)));
  }

  auto Loading(const std::string& text, const std::vector<std::string>& overrides = {}) const {
    return [=, this] { Load(text, overrides); };
  }

  ScratchFolder folder;
};

TEST_F(RecipeFile, DefaultsFollowTheKeysTheyDependOn) {
  const Recipe recipe = Load("model: {width: 96, heads: 6, layers: 3}\noptimizer: {lr: 0.5}");
  EXPECT_EQ(recipe.out, "runs/demo");
  EXPECT_EQ(recipe.model.kv_heads, 6);
  EXPECT_EQ(recipe.model.head_dim, 16);
  EXPECT_EQ(recipe.model.moe.expert_width, 192);
  EXPECT_THAT(recipe.model.moe.layers, testing::ElementsAre(0, 1, 2));
  EXPECT_EQ(recipe.optimizer.min_lr, 0.05);
}

TEST_F(RecipeFile, ReadsTheSameHoweverItWasSaved) {
  const std::string clean =
      Resolved("train:\n  steps: 10000\n  recompute: true\noptimizer:\n  lr: 0.0001\n");
  for (const char* variant :
       {"\xEF\xBB\xBFtrain:\r\n  steps: 10_000\r\n\r\n  recompute: Yes\r\noptimizer:\r\n  lr: 1e-4",
        R"({"train": {"steps": 1e4, "recompute": true}, "optimizer": {"lr": "1e-4"}})",
        "---\nx-a: &a {steps: 5, recompute: on}\ntrain: {<<: *a, steps: 010000}\n"
        "optimizer: {lr: 1.0E-4, schedule: Cosine}\ndata:\n---\n"}) {
    EXPECT_EQ(Resolved(variant), clean) << variant;
  }
}

TEST_F(RecipeFile, TheResolvedRecipeResolvesToItself) {
  const std::string once = Resolved(
      "out: '1e3'\ndata: {train: ['a: b.txt', '*.txt', 'no']}\ncallbacks: [{type: sample, prompt: "
      "\"é\\n#\"}]");
  EXPECT_EQ(Resolved(once), once);
  EXPECT_EQ(Resolved(EmitYaml(Fields::Write(Load(once)), WithHelp::kYes)), once);
}

TEST_F(RecipeFile, MistakesNameTheLineAndTheCure) {
  EXPECT_THAT(Loading("seed: 1\nmodel:\n  moe:\n    exprets: 4"),
              IsRejected("demo.yaml:4", "model.moe.exprets", "did you mean 'experts'"));
  EXPECT_THAT(Loading("model:\n  moe:\n    router: {type: stra}"),
              IsRejected("demo.yaml:3", "'star'"));
  EXPECT_THAT(Loading("train:\n  steps: 1.5"),
              IsRejected("demo.yaml:2", "train.steps", "whole number"));
  EXPECT_THAT(Loading("optimizer:\n  lr: [1]"), IsRejected("demo.yaml:2", "a number"));
  EXPECT_THAT(Loading("optimizer:\n  lr: nan"), IsRejected("demo.yaml:2", "a number"));
  EXPECT_THAT(Loading("data:\n  shuffle: maybe"), IsRejected("demo.yaml:2", "true or false"));
  EXPECT_THAT(Loading("model:\n\twidth: 64"), IsRejected("demo.yaml:2", "not tabs"));
  EXPECT_THAT(Loading("seed:\u00a01\nout: a"), IsRejected("no-break space"));
  EXPECT_THAT(Loading("# caf\xe9\nout: caf\xe9"), IsRejected("demo.yaml:2", "UTF-8"));
  EXPECT_THAT(Loading("\nmodel: 3"), IsRejected("demo.yaml:2", "section"));
  EXPECT_THAT(Loading("seed: 1\nout: a\nseed: 2"), IsRejected("demo.yaml:3", "demo.yaml:1"));
  EXPECT_THAT(Loading("seed: 1\nout: [a"), IsRejected("demo.yaml:", "not valid YAML"));
  EXPECT_THAT(Loading("seed: 1\n---\nseed: 2"), IsRejected("demo.yaml:3", "second"));
  EXPECT_THAT(Loading("just text"), IsRejected("key: value"));
  EXPECT_THAT(Loading("callbacks:\n  - {type: sample, promt: a}"),
              IsRejected("demo.yaml:2", "callbacks[0].promt", "'prompt'"));
}

TEST_F(RecipeFile, ImpossibleShapesAreRefused) {
  EXPECT_THAT(Loading("model:\n  heads: 3"), IsRejected("demo.yaml:2", "divide model.width (256)"));
  EXPECT_THAT(Loading("model:\n  kv_heads: 3"), IsRejected("demo.yaml:2", "model.kv_heads"));
  EXPECT_THAT(Loading("model: {width: 12, heads: 4}"), IsRejected("even"));
  EXPECT_THAT(Loading("model: {heads: 0}"), IsRejected("at least 1"));
  EXPECT_THAT(Loading("model: {moe: {top_k: 9}}"), IsRejected("top_k (9)", "experts (8)"));
  EXPECT_THAT(Loading("model: {moe: {layers: [1, 4]}}"), IsRejected("from 0 to 3"));
  EXPECT_THAT(Loading("model: {moe: {layers: [1, 1]}}"), IsRejected("different layers"));
  EXPECT_THAT(Loading("train: {micro_batch_size: 3}"), IsRejected("must divide"));
  EXPECT_THAT(Loading("optimizer: {betas: [0.9]}"), IsRejected("two numbers"));
  // The misspelling is the cause, so it is what is reported.
  EXPECT_THAT(Loading("model: {heads: 3, widht: 96}"), IsRejected("'width'"));
}

TEST_F(RecipeFile, EndlessOrEnormousAliasesAreRefused) {
  EXPECT_THAT(Loading("x-a: &a [*a]"), IsRejected("nested deeper"));
  std::string bomb = "x-0: &a0 [1, 1]\n";
  for (int i = 1; i < 28; ++i) bomb += fmt::format("x-{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(Loading(bomb), IsRejected("aliases"));
  std::string echoes = "x-a: &a " + std::string(100'000, 'a') + "\nx-b: [";
  for (int i = 0; i < 200; ++i) echoes += "*a, ";
  EXPECT_THAT(Loading(echoes + "]"), IsRejected("16 MiB", "aliases"));
  EXPECT_THAT(Loading(",text,label"), IsRejected("demo.yaml:1", "not valid YAML"));
  EXPECT_THAT(Loading("", {"seed=[1],"}), IsRejected("not valid YAML"));
  EXPECT_THAT(Loading("[a]: 1"), IsRejected("demo.yaml:1", "must be a word"));
  EXPECT_THAT(Loading("", {std::string(100'000, '.') + "=1"}), IsRejected("nested deeper"));
}

TEST_F(RecipeFile, OverridesComeLastAndInOrder) {
  const Recipe recipe = Load("seed: 1\ndata: {valid: [v.txt]}",
                             {"seed=2", "--seed=3", "data.train=*.txt",
                              "data.valid=", "optimizer.betas=[0, 0.5]", "out=a: b"});
  EXPECT_EQ(recipe.seed, 3);
  EXPECT_THAT(recipe.data->train, testing::ElementsAre("*.txt"));
  EXPECT_THAT(recipe.data->valid, testing::IsEmpty());
  EXPECT_EQ(ValueAt<std::vector<double>>(Fields::Write(recipe), "optimizer.betas"),
            (std::vector{0.0, 0.5}));
  EXPECT_EQ(recipe.out, "a: b");
  EXPECT_THAT(Loading("", {"optimiser.lr=1"}), IsRejected("command line", "'optimizer'"));
  EXPECT_THAT(Loading("", {"seed"}), IsRejected("KEY=VALUE"));
}

TEST_F(RecipeFile, ExtendsMergesKeyByKey) {
  folder.Write("parts/parent.yaml", "extends: star_182m\nseed: 7\nmodel: {layers: 2}");
  const Recipe recipe = Load("extends: parts/parent.yaml\nmodel: {layers: 3}");
  EXPECT_EQ(recipe.seed, 7);
  EXPECT_EQ(recipe.model.layers, 3);
  EXPECT_EQ(recipe.model.width, 768);
  EXPECT_THAT(Loading("extends: demo.yaml"), IsRejected("circle"));
  EXPECT_THAT(Loading("\nextends: quikstart"), IsRejected("demo.yaml:2", "'quickstart'"));
}

TEST_F(RecipeFile, ASectionWhoseKeysAreCommentedOutChangesNothing) {
  EXPECT_EQ(Load("extends: star_182m\nmodel:\n  # layers: 6\n").model.layers, 12);
}

TEST_F(RecipeFile, AKeyAtTheWrongLevelIsPointedHome) {
  EXPECT_THAT(Loading("", {"lr=1"}), IsRejected("'optimizer.lr'"));
  EXPECT_THAT(Loading("model: {experts: 4}"), IsRejected("'model.moe.experts'"));
  EXPECT_THAT(Loading("train.steps: 4"), IsRejected("section of its own"));
}

TEST_F(RecipeFile, OnlyAnotherTypesRealKeysAreLeftBehind) {
  const std::vector<std::string> linear = {"model.moe.router.type=linear"};
  EXPECT_EQ(Load("model: {moe: {router: {gha_rate: 0.1}}}", linear).model.moe.router.type(),
            "linear");
  EXPECT_THAT(Loading("model: {moe: {router: {type: star, normalise_weights: true}}}", linear),
              IsRejected("'normalize_weights'"));
}

TEST_F(RecipeFile, ChangingATypeLeavesTheOldTypesKeysBehind) {
  const std::string star =
      "model: {moe: {router: {type: star, gha_rate: 0.1, normalize_weights: true}}}";
  const ConfigNode linear = Fields::Write(Load(star, {"model.moe.router.type=linear"}));
  EXPECT_EQ(linear.Find("model.moe.router.gha_rate"), nullptr);
  EXPECT_EQ(linear.Find("model.moe.router.normalize_weights")->text, "true");
  EXPECT_THAT(Loading("model: {moe: {router: {type: linear, gha_rate: 0.1}}}"),
              IsRejected("gha_rate"));
}

struct Sampled {
  std::string text;
  double number = 0;

  void Describe(Fields& f) {
    f.Add("text", text, "");
    f.Add("number", number, "");
  }
};

RC_GTEST_PROP(Yaml, KeepsTextAndNumbersExactly, (double number)) {
  const std::string alphabet = "a1 :#-'\"\\\n\t[{*&~.,";
  const Sampled before{*rc::gen::container<std::string>(rc::gen::elementOf(alphabet)), number};
  Sampled after{"unset"};
  Fields::Read(ParseYaml(EmitYaml(Fields::Write(before)), "text"), after);
  RC_ASSERT(after.text == before.text);
  RC_ASSERT(after.number == before.number);
}

TEST(Schedule, WarmsUpAndThenFallsToTheMinimum) {
  OptimizerConfig config{.lr = 1, .schedule = {.warmup_steps = 4}, .min_lr = 0.2};
  EXPECT_DOUBLE_EQ(config.LearningRate(1, 12), 0.25);
  EXPECT_DOUBLE_EQ(config.LearningRate(4, 12), 1);
  EXPECT_DOUBLE_EQ(config.LearningRate(6, 12), 0.6 + 0.4 * std::sqrt(0.5));
  EXPECT_DOUBLE_EQ(config.LearningRate(12, 12), 0.2);
  EXPECT_DOUBLE_EQ(config.LearningRate(2, 2), 0.5);  // A run shorter than its warm-up.
  config.schedule.type = Schedule::Type::kLinear;
  EXPECT_DOUBLE_EQ(config.LearningRate(6, 12), 0.8);
  config.schedule.type = Schedule::Type::kConstant;
  EXPECT_DOUBLE_EQ(config.LearningRate(12, 12), 1);
}

}  // namespace
}  // namespace starmoe
