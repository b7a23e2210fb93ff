// Seeing routes and changing them: routes, overrides, prune and merge, with every router.

#include <gtest/gtest.h>

#include <cstring>

#include "engine/io/safetensors.h"
#include "routing/routers/registry.h"
#include "tests/support/classifiers.h"
#include "tests/support/probes.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

class Experts : public testing::Test {
 protected:
  void Train(Arguments overrides = {}) const {
    overrides.insert(overrides.begin(), {"train.steps=3", "optimizer.lr=1e-3"});
    ASSERT_THAT(work.Train(overrides), Exits(0));
  }

  // The other arguments follow --data, which must not take an override for a file.
  static Arguments OnText(const char* command, const std::string& model, const Arguments& more) {
    Arguments all = {command, model, "--precision", "fp32", "--data", "valid.txt"};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  double Loss(const std::string& model, Arguments overrides = {}) const {
    overrides.insert(overrides.end(), {"--task", "perplexity"});
    return work.RunForJson(OnText("eval", model, overrides)).at("loss");
  }

  double ExpertsPerToken(const std::string& model, const Arguments& overrides = {}) const {
    const json routes = work.RunForJson(OnText("routes", model, overrides));
    double pairs = 0;
    for (const json& layer : routes.at("layers")) {
      for (const double count : layer["counts"][0]) pairs += count;
    }
    return pairs / 2 / routes["tokens"].get<double>();
  }

  // Pruning to three experts must give the model that leaves the fourth out.
  void ExpectPruningLeavesOut(const std::string& run) const {
    const std::string pruned = run + "_pruned";
    const json report = work.RunForJson(OnText("prune", run, {"--keep", "3", "--out", pruned}));
    std::string left_out;
    for (const json& layer : report.at("layers")) {
      int missing = 0 + 1 + 2 + 3;
      for (const int kept : layer.at("kept")) missing -= kept;
      left_out += fmt::format("{}:{},", layer.at("layer").dump(), missing);
    }
    left_out.pop_back();
    EXPECT_NEAR(Loss(pruned), Loss(run, {"model.moe.leave_out=[" + left_out + "]"}), 2e-6);
  }

  Workspace work;
};

TEST_F(Experts, EveryRouterIsCapturedPrunedAndMerged) {
  for (const auto& [type, new_config] : RouterTypes()) {
    SCOPED_TRACE(type);
    Train({"model.moe.router.type=" + type, "out=" + type});
    const std::string file = type + ".safetensors";
    const json routes = work.RunForJson(OnText("routes", type, {"--out", file}));
    const SafetensorsFile capture(work / file);
    const auto bytes = capture.Get("layers.1.experts").bytes;
    std::vector<int32_t> experts(bytes.size() / 4), counts(4);
    std::memcpy(experts.data(), bytes.data(), bytes.size());
    for (int e = 0; e < 4; ++e) counts[e] = static_cast<int32_t>(std::ranges::count(experts, e));
    EXPECT_EQ(routes["layers"][1]["counts"][0], json(counts));
    const bool has_cutoffs = new_config()->HasCutoffs();
    if (!has_cutoffs) ExpectPruningLeavesOut(type);
    ASSERT_THAT(work.Run(OnText("merge", type, {"--keep", "2", "--out", type + "_merged"})),
                Exits(0));
    EXPECT_NEAR(Loss(type + "_merged"), Loss(type), 0.2);
    if (!has_cutoffs) continue;
    const std::string pruned = type + "_pruned";
    const Arguments at_random = {"--keep", "3", "--score", "random", "--out", pruned};
    EXPECT_THAT(work.Run(Arguments{"prune", type} + at_random), Exits(2, "cut-offs"));
    ASSERT_THAT(work.Run(OnText("prune", type, at_random)), Exits(0));
    EXPECT_NEAR(ExpertsPerToken(pruned), 2, 0.05);
  }
}

TEST_F(Experts, AnotherKMovesACutoffOrIsRefused) {
  Train({"model.moe.router.type=gain"});
  EXPECT_NEAR(ExpertsPerToken("run", {"model.moe.top_k=3"}), 3, 0.25);
  EXPECT_EQ(ExpertsPerToken("run", {"model.moe.top_k=1"}), 1);
  Train({"model.moe.router.type=remoe", "out=remoe"});
  EXPECT_THAT(work.Run({"generate", "remoe", "model.moe.top_k=1"}), Exits(2, "does not change"));
}

TEST_F(Experts, FreeExpertsSurvivePruningProbingAndReplay) {
  Train({"model.moe.router={type: linear, identity_experts: 2, zero_experts: 1, bias_rate: 0.1}"});
  ExpectPruningLeavesOut("run");
  EXPECT_LT(ExpertsPerToken("run"), 1.8);
  ASSERT_THAT(work.Run(OnText("routes", "run", {"--out", "c.safetensors"})), Exits(0));
  EXPECT_EQ(Loss("run", {"--replay", "c.safetensors"}), Loss("run"));
  EXPECT_THAT(
      work.Run(OnText("probe", "run", {"--measures", "frozen_route,redundancy", "--out", "p"})),
      Exits(0));
  EXPECT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(2, "identity_experts"));
  EXPECT_THAT(work.Train({"out=on", "train.steps=1", "model.init_from=run",
                          "model.moe.router={type: linear, identity_experts: 0}"}),
              Exits(0, "they change"));
}

// Routes that were recorded at top 1 make a model of top 2 into the one of top 1.
TEST_F(Experts, EveryCommandReplaysRecordedRoutes) {
  Train({"train.steps=20", "optimizer.lr=0.01"});  // It must learn to write whole characters.
  std::string lines;
  for (int i = 0; i < 200; ++i) lines += json{{"text", MadeUpText(20 + i % 30, i)}}.dump() + "\n";
  work.Write("d.jsonl", lines);
  const auto on = [](const char* command, const Arguments& more) {
    return Arguments{command, "run", "--precision", "fp32", "--data", "d.jsonl"} + more;
  };
  const Arguments top_1 = {"model.moe.top_k=1"}, scored = {"--task", "perplexity"};
  const Arguments documents = {"--replay", "c.safetensors"}, packed = {"--replay", "p.safetensors"};
  const json recorded = work.RunForJson(on("routes", top_1 + Arguments{"--out", documents[1]}));
  ASSERT_THAT(work.Run(on("routes", top_1 + Arguments{"--packed", "--out", packed[1]})), Exits(0));

  EXPECT_EQ(work.RunForJson(on("routes", documents))["layers"], recorded["layers"]);
  const double loss = work.RunForJson(on("eval", scored + top_1))["loss"];
  EXPECT_GT(std::abs(work.RunForJson(on("eval", scored))["loss"].get<double>() - loss), 1e-3);
  for (const Arguments& ranks : {Arguments{}, {"--ranks", "2", "--expert-ranks", "2"}})
    EXPECT_NEAR(work.RunForJson(on("eval", scored + packed + ranks))["loss"], loss, 2e-6);
  EXPECT_THAT(work.Run(on("eval", scored + documents)), Exits(2, "routes --packed"));
  const auto essi = [&](const Arguments& more) {
    return work
        .RunForJson(on("probe", more + Arguments{"--measures", "essi", "--out", "probed",
                                                 "--overwrite"}))["layers"][0]["essi"]
        .get<double>();
  };
  EXPECT_NEAR(essi(documents), essi(top_1), 1e-5);

  const Arguments writing = {"generate",     "run", "--top-k",  "8",
                             "--max-tokens", "6",   "--prompt", "a"};
  const json expected = work.RunForJson(writing + top_1);
  ASSERT_NE(work.RunForJson(writing), expected);
  ASSERT_THAT(
      work.Run(Arguments{"routes", "run", "--text", expected["text"], "--out", "t.safetensors"} +
               top_1),
      Exits(0));
  EXPECT_EQ(work.RunForJson(writing + Arguments{"--replay", "t.safetensors"}), expected);
  EXPECT_THAT(work.Run({"generate", "run", "--prompt", "?", "--replay", "t.safetensors"}),
              Exits(2, "starts as the prompt does"));
  ASSERT_THAT(work.Run(OnText("prune", "run", {"--keep", "2", "--out", "two"})), Exits(0));
  EXPECT_THAT(work.Run(Arguments{"routes", "two", "--data", "d.jsonl"} + documents),
              Exits(2, "of a model with 4 experts"));
}

TEST_F(Experts, ABalancingBiasIsPrunedWithItsExpertAndCannotBringOneBack) {
  Train({"model.moe.router={type: linear, score: sigmoid, bias_rate: 0.3}"});
  ExpectPruningLeavesOut("run");
}

TEST_F(Experts, GroupsStayEqual) {
  Train({"model.moe.experts=8", "model.moe.router={groups: 2, top_groups: 1}"});
  EXPECT_THAT(work.Run(OnText("prune", "run", {"--keep", "5", "--out", "a"})),
              Exits(2, "2 groups"));
  EXPECT_THAT(work.Run({"generate", "run", "model.moe.leave_out=[1:0,1:1,1:2]"}),
              Exits(2, "in the groups"));
  const json report = work.RunForJson(OnText("prune", "run", {"--keep", "4", "--out", "a"}));
  for (const json& layer : report.at("layers")) {
    EXPECT_LT(layer["kept"][1], 4);
    EXPECT_GE(layer["kept"][2], 4);
  }
}

TEST_F(Experts, ASmallerModelTrainsOnGeneratesAndExports) {
  Train();
  for (const char* command : {"prune", "merge"}) {
    const std::string small = command;
    ASSERT_THAT(work.Run(OnText(command, "run", {"--keep", "3", "--out", small})), Exits(0));
    EXPECT_THAT(work.Run({"generate", small, "--max-tokens", "3", "model.moe.top_k=1"}), Exits(0));
    ASSERT_THAT(work.Run({"export", small, "--out", small + "_hf"}), Exits(0));
    EXPECT_NEAR(Loss(small + "_hf"), Loss(small), 2e-6);
    Train({"model.init_from=" + small, "model.moe.experts=3", "out=" + small + "_on"});
    EXPECT_LT(Loss(small + "_on"), Loss(small));
  }
}

TEST_F(Experts, KeepingEveryExpertChangesNothing) {
  Train();
  ASSERT_THAT(work.Run(OnText("merge", "run", {"--keep", "4", "--out", "same"})), Exits(0));
  EXPECT_EQ(Loss("same"), Loss("run"));
}

TEST_F(Experts, ARunCanTrainWithoutAnExpert) {
  Train({"model.moe.leave_out=1:2"});
  const json layers = work.RunForJson(OnText("routes", "run", {})).at("layers");
  EXPECT_GT(layers[0]["counts"][0][2], 0);
  EXPECT_EQ(layers[1]["counts"][0][2], 0);
  EXPECT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(2, "model.moe.leave_out"));
}

TEST_F(Experts, ACaptureIsProbedAsItsModelIs) {
  Train();
  std::string lines;
  for (int i = 0; i < 60; ++i) lines += json{{"text", MadeUpText(20 + i % 30, i)}}.dump() + "\n";
  work.Write("documents.jsonl", lines);
  ASSERT_THAT(work.Run({"routes", "run", "--data", "documents.jsonl", "--out", "c.safetensors"}),
              Exits(0));
  ExpectSameProbes(
      work.RunForJson({"probe", "c.safetensors", "--measures", "essi,coherence", "--out", "a"}),
      work.RunForJson({"probe", "run", "--data", "documents.jsonl", "--measures", "essi,coherence",
                       "--out", "b"}),
      /*tolerance=*/1e-9);
}

TEST_F(Experts, LoadsAreCountedForEachInput) {
  Train();
  const json both = work.RunForJson(OnText("routes", "run", {"train.txt", "--limit", "5"}));
  const json alone = work.RunForJson(OnText("routes", "run", {"--limit", "5"}));
  EXPECT_EQ(both["tokens"], 2 * 5 * 16);
  EXPECT_EQ(both["data"][1]["name"], "train.txt");
  EXPECT_EQ(both["layers"][0]["counts"][0], alone["layers"][0]["counts"][0]);
  EXPECT_NE(both["layers"][0]["counts"][1], alone["layers"][0]["counts"][0]);
  EXPECT_THAT(work.Run(OnText("routes", "run", {})).out, HasSubstr("typical contexts"));
}

TEST_F(Experts, ATextIsShownWholeAndStaysText) {
  Train({"data.seq_len=64"});
  const std::string text = "a <b>é\U0001F642 \"x\x1b";
  const json shown = work.RunForJson({"routes", "run", "--text", text, "--out", "page.html"});
  std::string joined;
  for (const std::string piece : shown["samples"][0]["pieces"]) joined += piece;
  EXPECT_EQ(joined, text);
  const std::string page = ReadFile(work / "page.html");
  EXPECT_THAT(page,
              testing::AllOf(HasSubstr("runner-up"), HasSubstr("&#60;"), Not(HasSubstr("<b>"))));
  EXPECT_THAT(work.Run({"routes", "run", "--text", text}).out,
              testing::AllOf(HasSubstr("layer 1"), Not(HasSubstr("\x1b"))));
}

TEST_F(Experts, ClassifiersAreShownAndPruned) {
  AddClassifiers(work);
  for (const auto& [name, data, task] :
       {std::tuple("vit", "photos/val", "imagenet"), {"bert", "held_out.csv", "table"}}) {
    const std::string run = name, small = run + "_pruned";
    ASSERT_THAT(work.Run({"train", run + ".yaml", "out=" + run, "train.steps=2"}), Exits(0));
    ASSERT_THAT(work.Run({"routes", run, "--data", data, "--out", run + ".html"}), Exits(0));
    EXPECT_THAT(ReadFile(work / (run + ".html")), HasSubstr("gate 0."));
    ASSERT_THAT(work.Run({"prune", run, "--data", data, "--keep", "2", "--out", small}), Exits(0));
    EXPECT_THAT(work.Run({"eval", small, "--task", task, "--data", data}), Exits(0));
  }
  EXPECT_THAT(work.Run({"routes", "bert", "--text", "good"}), Exits(0));
  EXPECT_THAT(work.Run({"routes", "vit", "--text", "good"}), Exits(2, "reads images"));
}

TEST_F(Experts, TheSelftestChecksOneRouter) {
  const json report = work.RunForJson({"selftest", "--router", "star", "model.moe.router.noise=1"});
  EXPECT_EQ(report["passed"], 10);
  EXPECT_THAT(work.Run({"selftest", "--router", "stars"}), Exits(2, "star"));
}

TEST_F(Experts, MistakesAreNamedAndNothingIsLost) {
  Train();
  Train({"out=other", "seed=1"});
  ASSERT_THAT(work.Run(OnText("prune", "run", {"--keep", "3", "--out", "pruned"})), Exits(0));
  work.Write("mine.html", "mine");
  const auto changed = [](const char* key) { return Arguments{"generate", "run", key}; };
  for (const auto& [arguments, message] : std::vector<std::pair<Arguments, std::string>>{
           {changed("train.steps=1"), "only keys under `model`"},
           {changed("model.moe.topk=1"), "top_k"},
           {changed("model.width=64"), "were made for 32"},
           {changed("model.moe.experts=8"), "does not have"},
           {changed("model.moe.router.type=linear"), "were made for star"},
           {changed("model.moe.capacity_factor=1"), "outside training"},
           {changed("model.moe.leave_out=[0,1,1:2]"), "leaves 1 experts in layer 1"},
           {changed("model.moe.leave_out=2:0"), "no such expert"},
           {changed("model.moe.leave_out=1.2"), "LAYER:EXPERT"},
           {{"routes", "run"}, "either --text or --data"},
           {{"routes", "run", "--text", ""}, "no tokens"},
           {{"routes", "run", "--text", MadeUpText(100, 0)}, "more than the 16 tokens"},
           {OnText("routes", "run", {"--layers", "2"}), "those with experts"},
           {OnText("routes", "run", {"--out", "a.txt"}), ".html"},
           {OnText("routes", "run", {"--out", "mine.html"}), "--overwrite"},
           {OnText("prune", "run", {"--keep", "5", "--out", "a"}), "only 4 experts"},
           {OnText("prune", "run", {"--keep", "1", "--out", "a"}), "model.moe.top_k=1"},
           {OnText("merge", "run", {"--keep", "2", "--out", "other"}), "not an empty folder"},
           {{"prune", "other", "--scores", "pruned", "--keep", "2", "--out", "a"}, "other weights"},
           {{"prune", "run", "--scores", "pruned", "--score", "overlap", "--keep", "2", "--out",
             "a"},
            "has no overlap"},
           {{"prune", "run", "--scores", "mine.html", "--keep", "2", "--out", "a"},
            "not a file of scores"},
       }) {
    EXPECT_THAT(work.Run(arguments), Exits(2, message)) << testing::PrintToString(arguments);
  }
  EXPECT_EQ(ReadFile(work / "mine.html"), "mine");
  EXPECT_FALSE(fs::exists(work / "a"));
}

}  // namespace
}  // namespace starmoe
