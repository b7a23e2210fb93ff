// Freezing, branches, schedules and editions, as a user meets them.

#include <gtest/gtest.h>

#include "engine/io/safetensors.h"
#include "recipes/model/saved_recipe.h"
#include "tests/support/program.h"

namespace starmoe {
namespace {

using testing::HasSubstr;

class Training : public testing::Test {
 protected:
  // The bytes of each tensor in one file of a checkpoint.
  std::map<std::string, std::string> Saved(const std::string& run, int step,
                                           const char* group) const {
    const SafetensorsFile file(
        work / fmt::format("{}/checkpoints/step-{:08}/{}-00000.safetensors", run, step, group));
    std::map<std::string, std::string> tensors;
    for (const auto& [name, tensor] : file.tensors()) {
      tensors[name].assign(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
    }
    return tensors;
  }

  std::string Key(const std::string& run, const std::string& key) const {
    return ValueAt<std::string>(ReadSavedRecipe(work / run), key);
  }

  Workspace work;
};

TEST_F(Training, AFrozenTensorNeverChangesAndHasNoMoments) {
  for (const std::string router : {"star", "dynmoe"}) {
    ASSERT_THAT(work.Train({"out=" + router, "model.moe.router.type=" + router, "precision=bf16",
                            "checkpoint.keep=0", "train.recompute=true",
                            "train.only=['layers.*', head]", "train.freeze=['layers.0.moe.*']"}),
                Exits(0));
    const auto early = Saved(router, 5, "model"), moments = Saved(router, 20, "optimizer");
    for (const auto& [name, values] : Saved(router, 20, "model")) {
      const bool is_frozen =
          name.starts_with("layers.0.moe.") || name == "embedding" || name == "norm";
      const bool is_window = name.find("window_") != std::string::npos || name.ends_with("alive");
      if (!is_window || is_frozen) {
        EXPECT_EQ(values == early.at(name), is_frozen) << name;
      }
      EXPECT_FALSE(is_frozen && moments.contains(name + ".mean")) << name;
    }
    EXPECT_THAT(work.Train({"out=" + router, "model.moe.router.type=" + router, "train.freeze=[]"}),
                Exits(2, "train.freeze"));
  }
}

TEST_F(Training, APatternMustMatchATensor) {
  EXPECT_THAT(work.Train({"train.only=[router]"}),
              Exits(2, "train.only: 'router' matches no", "layers.0.moe.router.gate"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "optimizer.groups=[{match: '*.gates'}]"}),
              Exits(2, "optimizer.groups: '*.gates'"));
  EXPECT_THAT(work.Train({"train.freeze=['*']"}), Exits(2, "nothing to train"));
}

TEST_F(Training, TheRoutersOfOlmoeTrainInUnder20GiB) {
  const nlohmann::json figures = work.RunForJson(
      {"check", "finetune", "precision=bf16", "data.seq_len=2048",
       "train={recompute: true, only: ['*.moe.router.*']}",
       "model={layers: 16, width: 2048, heads: 16, vocab_size: 50304, qk_norm: projection}",
       "model.moe={experts: 64, top_k: 8, expert_width: 1024, router: {type: star}}"});
  EXPECT_NEAR(figures["total_parameters"], 6.919e9, 1e6);
  EXPECT_EQ(figures["trained_parameters"], 16 * (64 * 2048 + 64 * 64 + 64));
  EXPECT_LT(figures["memory_bytes_per_rank"], int64_t{20} << 30);
}

TEST_F(Training, ATensorWithoutAGradientIsReported) {
  EXPECT_THAT(
      work.Train({"model.moe={top_k: 1, balance_loss: {type: none}, router: {type: linear, "
                  "normalize_weights: true}}"}),
      Exits(0, "no gradient has reached layers.0.moe.router.gate, layers.1.moe.router.gate in"));
  const Outcome zeroed = work.Train({"out=zeroed", "model.init_std=", "train.steps=3"});
  EXPECT_EQ(Key("zeroed", "model.output_init_std"), "0.0");
  EXPECT_THAT(zeroed, Exits(0));
  EXPECT_THAT(zeroed.err, Not(HasSubstr("no gradient")));
}

TEST_F(Training, ACoolDownIsTheRunThatWouldHaveEndedThere) {
  const Arguments trunk = {
      "optimizer={type: muon, schedule: wsd, decay_steps: 4, skip_spikes: true}",
      "checkpoint.keep=0"};
  ASSERT_THAT(work.Train(trunk), Exits(0));
  const uint64_t before = work.FinalState();
  const Outcome branch =
      work.Train({"out=cool", "train={branch_from: run/checkpoints/step-00000010, steps: 14}"});
  ASSERT_THAT(branch, Exits(0, "branching from"));
  EXPECT_THAT(branch.err, Not(HasSubstr("jumps")));
  ASSERT_THAT(work.Train({trunk[0], "out=short", "train.steps=14"}), Exits(0));
  EXPECT_EQ(work.FinalState("cool"), work.FinalState("short"));
  EXPECT_EQ(work.Metrics("cool").front(), work.Metrics("short")[10]);
  EXPECT_EQ(work.FinalState(), before);
}

TEST_F(Training, ABranchMayChangeItsDataAndFreezeButNotItsModel) {
  ASSERT_THAT(work.Train(), Exits(0));
  work.Write("other.txt", ReadFile(work / "train.txt").substr(1000));
  const auto branch = [&](const std::string& out, const std::string& change) {
    return work.Train({"out=" + out, "train={branch_from: run, steps: 22}", change});
  };
  EXPECT_THAT(branch("mixed", "data.train=[train.txt, other.txt]"), Exits(0, "step 21/22"));
  EXPECT_THAT(branch("mixed", "data.train=[train.txt, other.txt]"), Exits(0, "already finished"));
  EXPECT_THAT(branch("frozen", "train.freeze=[head]"), Exits(0));
  EXPECT_THAT(work.Train({"out=thawed", "train={branch_from: frozen, steps: 23, freeze: []}"}),
              Exits(2, "has no head.mean"));
  EXPECT_THAT(branch("refused", "model.moe.top_k=1"), Exits(2, "model.moe.top_k 2, not 1"));
  EXPECT_THAT(branch("refused", "optimizer.type=muon"), Exits(2, "optimizer.type adamw, not muon"));
  EXPECT_THAT(branch("refused", "train.steps=20"), Exits(2, "must be above"));
  EXPECT_THAT(branch("refused", "train.branch_from=nowhere"), Exits(2, "neither a checkpoint nor"));
}

TEST_F(Training, LengtheningARunAnnouncesTheJumpOfItsRate) {
  ASSERT_THAT(work.Train({"train.steps=5"}), Exits(0));
  EXPECT_THAT(work.Run({"check", "tiny.yaml"}), Exits(0, "jumps from 0.001 to 0.0097"));
  EXPECT_THAT(work.Train(), Exits(0, "jumps from 0.001 to 0.0097"));
}

TEST_F(Training, ChurnAndSaturationSurviveAResume) {
  const std::string churn = "callbacks=[{type: churn, every: 4, tokens: 64}]";
  ASSERT_THAT(work.Train({churn}), Exits(0));
  const std::vector<nlohmann::json> unbroken = work.Metrics();
  const std::vector<double> saturation = unbroken.back()["router/1/saturation"];
  EXPECT_EQ(unbroken.back()["saturation_steps"], nlohmann::json({4, 8, 12, 16}));
  EXPECT_DOUBLE_EQ(unbroken.back()["router/1/churn"], 1 - saturation.back());
  EXPECT_LT(saturation.front(), saturation.back());
  std::filesystem::remove_all(work / "run/checkpoints/step-00000020");
  ASSERT_THAT(work.Train({churn}), Exits(0, "from step 15"));
  EXPECT_EQ(work.Metrics(), unbroken);
  work.Write("run/churn/64-tokens/4.safetensors", "cut short");
  EXPECT_THAT(work.Train({churn, "train.steps=21"}), Exits(0, "churn leaves out"));

  ASSERT_THAT(work.Train({churn, "out=still", "optimizer.lr=0", "model.moe.router.type=linear"}),
              Exits(0));
  EXPECT_EQ(work.Metrics("still").back()["router/1/saturation"], nlohmann::json({1, 1, 1, 1}));
}

TEST_F(Training, APcaStartKeepsTheRoutesOfAParent) {
  const auto loss = [&](const std::string& out, const std::string& parent,
                        const std::string& router) -> double {
    EXPECT_THAT(work.Train({"out=" + out, "model.init_from=" + parent, "model.moe.router=" + router,
                            "train.steps=1", "optimizer.lr=0"}),
                Exits(0));
    return work.Metrics(out).back()["valid_loss"];
  };
  const double star = loss("star", "", "{basis_init: pca, gha_rate: 0}"),
               linear = loss("linear", "", "{type: linear}");
  ASSERT_THAT(work.Train({"out=child", "model.init_from=star", "seed=1", "train.steps=1",
                          "optimizer.lr=0", "model.moe.router.gha_rate=0"}),
              Exits(0));
  EXPECT_NEAR(work.Metrics("child").back()["valid_loss"], star, 1e-6);
  EXPECT_NEAR(loss("taken", "linear", "{basis_init: pca, mix: identity, gha_rate: 0}"), linear,
              1e-6);
}

TEST_F(Training, ARunKeepsTheEditionThatItBeganWith) {
  const auto train = [&](const std::string& one, const std::string& other) {
    return work.Run({"train", "quickstart",
                     "data={train: [train.txt], valid: [], tokenizer: tokenizer.model}",
                     "train.batch_size=1", "callbacks=[]", one, other});
  };
  ASSERT_THAT(train("train.steps=1", "edition=1"), Exits(0));
  ASSERT_THAT(train("train.steps=2", "seed=0"), Exits(0, "from step 1"));
  ASSERT_THAT(train("train.steps=1", "out=new"), Exits(0));
  EXPECT_EQ(Key("runs/quickstart", "optimizer.type"), "adamw");
  EXPECT_EQ(Key("new", "optimizer.type"), "muon");
}

TEST_F(Training, OnlyANewDecoderThatSetsNoDeviationStartsFromLargeEmbeddings) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  const auto deviation = [&](const std::string& change) -> double {
    return work.RunForJson({"check", "finetune", change})["recipe"]["model"]["embedding_init_std"];
  };
  EXPECT_EQ(deviation("seed=0"), 1);
  EXPECT_EQ(deviation("model.init_std=0.03"), 0.03);
  EXPECT_EQ(deviation("model.tie_embeddings=true"), 0.02);
  EXPECT_EQ(deviation("edition=1"), 0.02);
  EXPECT_EQ(deviation("model.init_from=run"), 0.1);
}

}  // namespace
}  // namespace starmoe
