#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>

#include "recipes/recipe/config_file.h"
#include "routing/geometry/statistics.h"
#include "tests/support/program.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

// One and two degrees of freedom have closed forms; the rest are from printed tables.
TEST(Statistics, CriticalValuesAreStudents) {
  EXPECT_NEAR(StudentCritical(1), std::tan(0.475 * M_PI), 1e-9);
  EXPECT_NEAR(StudentCritical(2), 0.95 * std::sqrt(2 / (1 - 0.95 * 0.95)), 1e-9);
  EXPECT_NEAR(StudentCritical(5), 2.571, 5e-4);
  EXPECT_NEAR(StudentCritical(30), 2.042, 5e-4);
}

TEST(Statistics, MissingValuesAreLeftOut) {
  const Summary summary = Summarize({1, NAN, 2, 6});
  EXPECT_EQ(summary.mean, 3);
  EXPECT_DOUBLE_EQ(summary.deviation, std::sqrt(7));
  EXPECT_NEAR(summary.high, 3 + 4.3027 * std::sqrt(7.0 / 3), 1e-3);
  EXPECT_TRUE(std::isnan(Summarize({4}).low));
}

class Studies : public testing::Test {
 protected:
  void Define(const std::string& text) const {
    work.Write("demo.yaml",
               "out: study\nseeds: [3, 5]\nbase: {extends: tiny.yaml, train: {steps: 6}}\n" + text);
  }

  Outcome Run(Arguments arguments = {}) const {
    arguments.insert(arguments.begin(), {"study", "demo.yaml"});
    return work.Run(arguments);
  }

  json Arms() const { return json::parse(ReadFile(work / "study/study.json"))["arms"]; }

  Workspace work;
};

TEST_F(Studies, ArmsAreComparedAtTheirOwnBestValues) {
  // The slow arm's rates are a tenth of the other's, and no rate here is too high.
  Define(
      "arms: {plain: , same: , slow: {optimizer.groups: [{match: '*', lr_scale: 0.1}]}}\n"
      "grid: {optimizer.lr: [0.001, 0.01, 0.0001]}\nbest_over: optimizer.lr\ntwins: true\n"
      "effects: [{name: slowing, from: [plain], to: [slow]}]\n");
  const Outcome outcome = Run();
  ASSERT_THAT(outcome, Exits(0));
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("0.01 (at the grid's edge)"),
                                          HasSubstr("smallest detectable effect is"),
                                          HasSubstr("noise floor is")));
  const json study = json::parse(ReadFile(work / "study/study.json")), &rows = study["summary"];
  EXPECT_EQ(rows[1]["difference_interval"], json({0, 0}));
  EXPECT_EQ(rows[1]["holm_p_value"], 1);
  EXPECT_EQ(rows[2]["at_edge"], true);
  ASSERT_EQ(Arms()[5]["name"], "slow-lr=0.01");
  EXPECT_EQ(rows[2]["difference_interval"], Arms()[5]["difference_interval"]);
  EXPECT_EQ(study["summary_effects"][0]["difference"], rows[2]["difference"]);
  EXPECT_THAT(study["noise_floor"].get<double>(),
              testing::AllOf(testing::Gt(0), testing::Lt(1e-3)));
  EXPECT_THAT(ReadFile(work / "study/report.html"), HasSubstr("valid_loss against optimizer.lr"));
}

TEST_F(Studies, MatchedHoldsForTheFlopsThatWereReallyUsed) {
  Define(
      "arms: {linear: {model.moe.router.type: linear}, remoe: {model.moe.router.type: "
      "remoe}}\nmatched: [linear, remoe]\n");
  ASSERT_THAT(Run(), Exits(2, "declared as matched"));
  const json remoe = Arms()[1];
  const double extra = remoe["experts_per_token"].get<double>() - 2;
  EXPECT_GT(std::abs(extra), 0.02);
  EXPECT_NEAR(remoe["used_flops_per_token"],
              remoe["flops_per_token"].get<double>() + extra * 2 * 6 * 3 * 32 * 24, 1);
  EXPECT_EQ(Arms()[0]["used_flops_per_token"], Arms()[0]["flops_per_token"]);
}

TEST_F(Studies, CellsSideBySideGiveWhatTheyDoInTurnAndStopOnASignal) {
  Define("arms: {linear: {model.moe.router.type: linear}, star: }\n");
  ASSERT_THAT(Run({"--jobs=1", "out=in_turn"}), Exits(0));
  ASSERT_THAT(Run({"--jobs=3"}), Exits(0, "3 at a time", "[3] step 6/6"));
  EXPECT_EQ(ReadFile(work / "study/study.json"), ReadFile(work / "in_turn/study.json"));

  const pid_t process = work.Start(
      {"study", "demo.yaml", "--jobs=2", "out=long", "train.steps=1000000", "checkpoint.every=0"});
  for (int waits = 0; waits < 6000; ++waits) {
    if (IsFile(work / "long/linear/seed-3/metrics.jsonl") &&
        IsFile(work / "long/star/seed-3/metrics.jsonl"))
      break;
    usleep(10'000);
  }
  kill(process, SIGTERM);
  EXPECT_THAT(work.Wait(process), Exits(143, "[0] stopped and saved", "[1] stopped and saved"));
  EXPECT_FALSE(fs::exists(work / "long/star/seed-5"));
}

TEST_F(Studies, TwinsOfABranchDifferAndACellRefusesAnEditedStudy) {
  ASSERT_THAT(work.Train({"train.steps=2"}), Exits(0));
  Define("arms: {star: }\ntwins: true\n");
  EXPECT_GT(work.RunForJson({"study", "demo.yaml", "train.branch_from=run"})["noise_floor"], 0);
  EXPECT_THAT(Run({"--cell=0", "--slot=0", "--fingerprint=1"}), Exits(2, "was changed while"));
}

TEST_F(Studies, AddedSeedsKeepTheEditionOfTheFirst) {
  Define("arms: {star: {model.init_std: null}}\n");
  ASSERT_THAT(Run({"seeds=[3]", "edition=1"}), Exits(0));
  ASSERT_THAT(Run(), Exits(0));
  EXPECT_THAT(ReadFile(work / "study/star/seed-5/recipe.yaml"),
              HasSubstr("embedding_init_std: 0.02"));
}

TEST_F(Studies, EachCellIsTheRunThatTrainWouldMakeAndDifferencesArePaired) {
  Define(
      "arms: {linear: {model.moe.router.type: linear}, star: }\n"
      "grid: {model.moe.experts: [2, 4]}\n"
      "metrics: [router/*/gate_share]\n");
  const Outcome outcome = Run({"optimizer.lr=0.02"});
  ASSERT_THAT(outcome, Exits(0));
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("| star-experts=4 "), HasSubstr("baseline")));
  ASSERT_THAT(work.Train({"train.steps=6", "optimizer.lr=0.02", "seed=5"}), Exits(0));
  EXPECT_EQ(work.FinalState("study/star-experts=4/seed-5"), work.FinalState());

  const json arms = Arms(), last = work.Metrics().back();
  ASSERT_EQ(arms.size(), 4);
  const json &linear = arms[2], &star = arms[3];
  EXPECT_EQ(star["baseline"], "linear-experts=4");
  EXPECT_EQ(star["total_parameters"].get<int>() - linear["total_parameters"].get<int>(),
            2 * (16 + 4));
  EXPECT_EQ(star["valid_loss"][1], last["valid_loss"]);
  EXPECT_DOUBLE_EQ(
      star["metrics"]["router/*/gate_share"][1],
      (last["router/0/gate_share"].get<double>() + last["router/1/gate_share"].get<double>()) / 2);
  EXPECT_TRUE(linear["metrics"]["router/*/gate_share"][1].is_null());
  const auto difference = [&](int seed) {
    return star["valid_loss"][seed].get<double>() - linear["valid_loss"][seed].get<double>();
  };
  EXPECT_NEAR(
      star["difference_interval"][1],
      (difference(0) + difference(1) + 12.7062 * std::abs(difference(0) - difference(1))) / 2,
      1e-5);
  EXPECT_THAT(ReadFile(work / "study/study.csv"),
              HasSubstr(fmt::format("\nstar-experts=4,5,{},", last["valid_loss"].get<double>())));
}

TEST_F(Studies, CellsRunAloneAndTheRestContinue) {
  Define("grid: {model.moe.top_k: [1, 2]}\n");
  const std::string callbacks = "callbacks=[{type: sample}]";
  ASSERT_THAT(Run({"--cell", "3", callbacks}), Exits(0));
  EXPECT_FALSE(fs::exists(work / "study/top_k=1"));
  const uint64_t unbroken = work.FinalState("study/top_k=2/seed-5");
  fs::remove_all(work / "study/top_k=2/seed-5/checkpoints/step-00000006");
  const Outcome outcome = Run({"--json", callbacks});
  ASSERT_THAT(outcome, Exits(0, "from step 5"));
  EXPECT_EQ(work.FinalState("study/top_k=2/seed-5"), unbroken);
  EXPECT_EQ(json::parse(outcome.out)["arms"][1]["baseline"], "top_k=1");
  EXPECT_THAT(Run({"optimizer.lr=0.5"}), Exits(2, "optimizer.lr 0.01, not 0.5"));
  EXPECT_THAT(Run(), Exits(2, "was trained with callbacks"));
  EXPECT_THAT(Run({callbacks, "model.init_from=study/top_k=2/seed-5"}),
              Exits(2, "was trained with model.init_from"));
  EXPECT_THAT(Run({"--cell", "4"}), Exits(2, "from 0 to 3"));
}

TEST_F(Studies, AnArmThatDivergesIsReportedAndStopsNoOther) {
  Define("arms: {wild: {optimizer.lr: 1e30}, tame: }\n");
  const Outcome outcome = Run({"seeds=[1]"});
  EXPECT_THAT(outcome, Exits(1, "not finite"));
  EXPECT_THAT(outcome.out, HasSubstr("diverged"));
  EXPECT_TRUE(Arms()[0]["valid_loss"][0].is_null());
  EXPECT_GT(Arms()[1]["valid_loss"][0], 0);
}

TEST_F(Studies, AnArmThatSeesLaterTokensIsMarked) {
  Define("arms: {a: , b: {model.moe.router: {type: expert_choice, evaluation: non_causal}}}\n");
  const Outcome outcome = Run({"seeds=[1]"});
  ASSERT_THAT(outcome, Exits(0, "warning"));
  EXPECT_THAT(outcome.out, HasSubstr("| b (non-causal) "));
  EXPECT_EQ(Arms()[0]["causal"], true);
  EXPECT_EQ(Arms()[1]["causal"], false);
  EXPECT_THAT(ReadFile(work / "study/study.csv"), testing::ContainsRegex(",true\nb,1,.*,false\n"));
}

TEST_F(Studies, CellsNeverMixPrecisions) {
  Define("arms: {a: , b: }\n");
  ASSERT_THAT(Run({"--cell", "0", "precision=bf16"}), Exits(0));
  ASSERT_THAT(Run({"--cell", "1", "precision=auto"}), Exits(0, "; bf16;"));
  ASSERT_THAT(Run({"--cell", "2", "precision=fp32"}), Exits(0));
  EXPECT_THAT(Run({"precision=auto"}),
              Exits(2, "a/seed-5 was trained with precision fp32, not bf16"));
}

TEST_F(Studies, AnInheritedBaseIsFoundBesideTheFileThatNamesIt) {
  Define("arms: {a: }\n");
  fs::create_directory(work / "sub");
  work.Write("sub/tiny.yaml", "not: this one\n");
  work.Write("sub/child.yaml", "extends: ../demo.yaml\n");
  EXPECT_THAT(work.Run({"study", "sub/child.yaml", "--list"}), Exits(0));
}

TEST_F(Studies, MistakesInAnyArmAreFoundFirst) {
  const auto refused = [&](const char* text) {
    Define(text);
    return Run();
  };
  EXPECT_THAT(refused("arms:\n  a:\n  b: {model.moe.expert: 2}"),
              Exits(2, "demo.yaml:6", "'experts'"));
  EXPECT_THAT(refused("arms: {a: , b: {seed: 1}}"), Exits(2, "paired"));
  EXPECT_THAT(refused("arms: {../a: }"), Exits(2, "../a"));
  EXPECT_THAT(refused("arms: {a: {data.valid: []}}"), Exits(2, "data.valid"));
  EXPECT_THAT(refused("grid: {optimizer.lr: 1}"), Exits(2, "list"));
  EXPECT_THAT(refused("grid: {optimizer.lr: [1, 1]}"), Exits(2, "lr=1"));
  EXPECT_THAT(refused("arm: {}"), Exits(2, "'arms'"));
  EXPECT_THAT(refused("arms: {a: {model.moe.top_k: 3}}\ngrid: {model.moe.top_k: [1]}"),
              Exits(2, "demo.yaml:4", "model.moe.top_k is set by the study's grid"));
  Define("grid: {model.moe.top_k: [1, 2]}");
  EXPECT_THAT(Run({"model.moe.top_k=2"}), Exits(2, "command line", "grid"));
  EXPECT_THAT(refused("arms: {a: , vast: {model.moe: {experts: 4096, expert_width: 65536}}}").err,
              testing::AllOf(HasSubstr("vast: "), HasSubstr("of memory")));
  EXPECT_FALSE(fs::exists(work / "study"));
}

TEST_F(Studies, ArmsDeclaredAsMatchedMustBe) {
  const std::string pair =
      "matched: [a, b]\narms:\n  a: {model.moe: {experts: 2, expert_width: 256, top_k: 1}}\n";
  Define(pair + "  b: {model.moe: {experts: 4, expert_width: 128, top_k: 2}}\n");
  EXPECT_THAT(Run({"--list", "model.moe.router.type=linear"}), Exits(0));
  Define(pair + "  b: {model.moe: {experts: 4, expert_width: 128, top_k: 1}}\n");
  EXPECT_THAT(Run({"model.moe.router.type=linear"}),
              Exits(2, "a and b are declared as matched", "0.3%"));
  Define(pair + "  b: {model.moe: {experts: 3, expert_width: 256, top_k: 1}}\n");
  EXPECT_THAT(Run(), Exits(2, "declared as matched"));
  Define(pair);
  EXPECT_THAT(Run(), Exits(2, "matched has 'b'"));
  EXPECT_FALSE(fs::exists(work / "study"));
}

TEST_F(Studies, TheTopKStudyIsOneCommand) {
  const Outcome outcome = work.Run(
      {"study", "top1_vs_top2_small", "out=study", "seeds=[0, 1]",
       "model={layers: 1, vocab_size: 400}",
       "data={train: [train.txt], valid: [train.txt], tokenizer: tokenizer.model, seq_len: 32}",
       "train={steps: 2, batch_size: 2}", "callbacks=[{type: probes, basis_rank: 2, anchors: 2}]"});
  ASSERT_THAT(outcome, Exits(0));
  const json study = json::parse(ReadFile(work / "study/study.json")), &arms = study["arms"];
  ASSERT_EQ(arms.size(), 10);
  EXPECT_EQ(arms[1]["total_parameters"].get<int>() - arms[0]["total_parameters"].get<int>(),
            4 * 128);
  EXPECT_TRUE(arms[1]["metrics"]["probes/macro/factorial/d"][1].is_number());
  // Each effect is the mean over the arms at its high level, less that at its low one.
  const std::array<std::pair<const char*, int>, 3> factors = {
      {{"top_k", 2}, {"experts", 8}, {"expert_width", 256}}};
  for (size_t f = 0; f < factors.size(); ++f) {
    double effect = 0;
    for (int arm = 0; arm < 8; ++arm) {
      effect += (arms[arm][factors[f].first] == factors[f].second ? 1 : -1) *
                arms[arm]["valid_loss"][1].get<double>() / 4;
    }
    EXPECT_NEAR(study["effects"][f]["differences"][1], effect, 1e-12);
  }
  EXPECT_THAT(outcome.out, HasSubstr("| twice the experts "));
  EXPECT_THAT(ReadFile(work / "study/report.html"),
              testing::AllOf(HasSubstr("Paired differences"), HasSubstr("Main effects"),
                             HasSubstr("are matched within")));
  EXPECT_TRUE(fs::exists(work / "study/dense/seed-1/report.html"));
}

TEST_F(Studies, TheBundledOnesAreValid) {
  ASSERT_FALSE(BundledNames(kStudies).empty());
  for (const std::string& name : BundledNames(kStudies)) {
    const Outcome listed = work.Run({"study", name, "--list", "model.init_from="});
    EXPECT_THAT(listed.out, testing::StartsWith("0 runs/" + name)) << listed.err;
  }
}

}  // namespace
}  // namespace starmoe
