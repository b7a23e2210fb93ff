#include "tests/support/probes.h"

#include <gtest/gtest.h>

#include "engine/base/random.h"
#include "engine/io/safetensors.h"
#include "routing/routers/registry.h"
#include "tests/support/classifiers.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

// At its usual learning rate the tiny model soon starves some experts.
constexpr const char* kKeepEveryExpert = "optimizer.lr=1e-4";

class Probes : public testing::Test {
 protected:
  Probes() {
    std::string lines;
    for (int i = 0; i < 60; ++i) lines += json{{"text", MadeUpText(20 + i % 30, i)}}.dump() + "\n";
    work.Write("held_out.jsonl", lines);
  }

  json Probe(Arguments arguments = {}, const std::string& model = "run",
             const std::string& data = "held_out.jsonl") const {
    arguments.insert(arguments.begin(),
                     {"probe", model, "--data", data, "--out", "found", "--overwrite"});
    json result = work.RunForJson(arguments);
    ExpectEveryGapExplained(result);
    return result;
  }

  static std::string Why(const json& cell, const char* name) {
    return cell.at("unmeasured").at(name);
  }

  Workspace work;
};

TEST_F(Probes, LeaveTrainingBitForBitAsItWas) {
  for (const std::string precision : {"precision=fp32", "precision=bf16"}) {
    ASSERT_THAT(work.Train({precision, "out=plain"}), Exits(0));
    ASSERT_THAT(
        work.Train({precision, "callbacks=[{type: probes, every: 4}, {type: busiest_expert}]"}),
        Exits(0));
    EXPECT_EQ(work.FinalState(), work.FinalState("plain"));
    const json logged = work.Metrics().at(3),
               saved = json::parse(ReadFile(work / "run/probes/step-00000004.json"));
    ExpectEveryGapExplained(saved);
    EXPECT_EQ(logged.at("probes/1/essi_null"), saved["layers"][1]["essi_null"]);
    EXPECT_EQ(logged.at("probes/0/factorial/2/d"), saved["layers"][0]["factorial"][0]["d"]);
    EXPECT_EQ(logged.at("probes/macro/frozen_route/gain"), saved["macro"]["frozen_route"]["gain"]);
    EXPECT_FALSE(work.Metrics().at(4).contains("probes/tokens"));
    EXPECT_THAT(work.Metrics().back().at("busiest_expert/1").get<double>(),
                testing::AllOf(testing::Gt(0.5), testing::Le(1)));
    for (const char* folder : {"run", "plain"}) fs::remove_all(work / folder);
  }
}

TEST_F(Probes, SaveWhatTheyPrint) {
  ASSERT_THAT(work.Train({kKeepEveryExpert}), Exits(0));
  const json result = Probe();
  EXPECT_EQ(json::parse(ReadFile(work / "found/probes.json")), result);
  EXPECT_THAT(ReadFile(work / "found/report.html"), HasSubstr("ESSI against its null"));
  EXPECT_EQ(result["sources"], 60);
  EXPECT_EQ(result["measured_sources"], 12);
  const json &layer = result["layers"][1], &cell = layer["factorial"][0];
  EXPECT_EQ(layer["audit_passed"], true);
  EXPECT_EQ(layer["frozen_route"][0]["position"], 2);
  EXPECT_NEAR(cell["d"], cell["t_s"].get<double>() - cell["t_r"].get<double>(), 1e-12);
  EXPECT_LT(cell["d_interval"][0], cell["d"]);
  EXPECT_GT(cell["d_interval"][1], cell["d"]);
  EXPECT_THAT(work.Run({"probe", "run", "--data", "held_out.jsonl", "--out", "found"}),
              Exits(2, "found/probes.json exists", "--overwrite"));
}

TEST_F(Probes, KeepToTheirBudget) {
  ASSERT_THAT(work.Train({kKeepEveryExpert}), Exits(0));
  const json filled = Probe({"--tokens", "300", "--measures", "essi", "--layers", "1"});
  EXPECT_LT(filled["sources"], 30);
  EXPECT_NEAR(filled["tokens"], 300, 15);
  EXPECT_EQ(filled["layers"].size(), 1);
  EXPECT_FALSE(filled["layers"][0].contains("coherence"));
  const json thinned = Probe({"--tokens", "300", "--sources", "50"});
  EXPECT_EQ(thinned["sources"], 50);
  EXPECT_NEAR(thinned["tokens"], 300, 45);
  EXPECT_THAT(work.Run({"probe", "run", "--data", "held_out.jsonl", "valid.txt", "--tokens", "300",
                        "--out", "mixed"}),
              Exits(0, "valid.txt falls short of its share, with 1 documents"));
  EXPECT_EQ(Probe({"--settings", "census", "--basis-rank", "2"})["support"], 2048);
}

TEST_F(Probes, WorkForEveryRouter) {
  for (const auto& router : RouterTypes()) {
    SCOPED_TRACE(router.name);
    ASSERT_THAT(work.Train({"out=" + router.name, "train.steps=2", "model.moe.experts=6",
                            "model.moe.router.type=" + router.name}),
                Exits(0));
    const json layer = Probe({}, router.name)["layers"][1];
    for (const char* name : {"essi", "output_essi", "coherence", "leader_damage"})
      EXPECT_TRUE(layer[name].is_number()) << name;
  }
}

TEST_F(Probes, TakeEachLayersOwnExpertsAndK) {
  ASSERT_THAT(
      work.Train({"out=uneven", "train.steps=2", "model.moe={experts: [4, 6], top_k: [1, 3]}"}),
      Exits(0, "top [1, 3] of [4, 6] experts"));
  const json layers = Probe({}, "uneven")["layers"];
  EXPECT_THAT((std::vector<int>{layers[0]["experts"], layers[0]["top_k"], layers[1]["experts"],
                                layers[1]["top_k"]}),
              testing::ElementsAre(4, 1, 6, 3));
  EXPECT_EQ(layers[0]["frozen_route"].size(), 0);
  EXPECT_EQ(layers[1]["frozen_route"].size(), 2);
  EXPECT_THAT(work.Run({"export", "uneven", "--out", "hf"}), Exits(2, "in each layer"));
  EXPECT_THAT(work.Train({"out=uneven", "model.moe={experts: [4, 6], top_k: [3, 1]}"}),
              Exits(2, "model.moe.top_k: [1, 3] -> [3, 1]"));
}

TEST_F(Probes, WorkForClassifiers) {
  AddClassifiers(work);
  for (const auto& [name, data] :
       {std::pair<std::string, std::string>("bert", "texts.csv"), {"vit", "photos/train"}}) {
    ASSERT_THAT(work.Run({"train", name + ".yaml", "out=plain-" + name, "train.steps=3"}),
                Exits(0));
    ASSERT_THAT(work.Run({"train", name + ".yaml", "out=" + name, "train.steps=3",
                          "callbacks=[{type: probes, every: 1}]"}),
                Exits(0));
    EXPECT_EQ(work.FinalState(name), work.FinalState("plain-" + name));
    EXPECT_TRUE(work.Metrics(name).back().contains("probes/0/frozen_route/2/gain"));
    const json layer = Probe({"--basis-rank", "1", "--neighbours", "8"}, name, data)["layers"][0];
    for (const char* key : {"essi", "output_essi", "coherence", "leader_damage"})
      EXPECT_TRUE(layer[key].is_number()) << layer;
  }
}

TEST_F(Probes, SayWhyACellCannotBeMeasured) {
  ASSERT_THAT(work.Train({"model.moe.top_k=1", "out=top1"}), Exits(0));
  const json top1 = Probe({}, "top1")["layers"][0];
  for (const char* name : {"factorial", "frozen_route", "follower_damage"})
    EXPECT_THAT(Why(top1, name), HasSubstr("top-1"));
  EXPECT_TRUE(top1["coherence"].is_number());

  ASSERT_THAT(work.Train({kKeepEveryExpert}), Exits(0));
  const json starved = Probe({"--tokens", "40"})["layers"][0];
  EXPECT_THAT(Why(starved, "leader_damage"), HasSubstr("too few tokens"));
  EXPECT_THAT(Why(starved, "essi"), HasSubstr("too few tokens"));
  EXPECT_THAT(Why(starved["factorial"][0], "d"), HasSubstr("too few tokens"));
  const json saturated = Probe({"--basis-rank", "16", "--support", "40"})["layers"][1];
  EXPECT_THAT(Why(saturated, "coherence"), HasSubstr("saturated"));
  EXPECT_THAT(Why(saturated["factorial"][0], "d"), HasSubstr("saturated"));
  EXPECT_THAT(Why(Probe({"--sources", "1"})["layers"][0], "frozen_route"),
              HasSubstr("too few tokens"));
  EXPECT_THAT(work.Run({"probe", "top1", "--data", "valid.txt", "--out", "told"}),
              testing::AllOf(Exits(0, "not divided into documents"),
                             testing::Field(&Outcome::out, HasSubstr("Not measured: factorial"))));
}

TEST_F(Probes, RefuseMistakesBeforeTheWork) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Train({"train.steps=1", "model.moe.layers=[]", "out=dense",
                          "callbacks=[{type: probes}]"}),
              Exits(0, "nothing to probe"));
  const auto probe = [&](Arguments arguments) {
    arguments.insert(arguments.begin(), {"probe", "--out", "found"});
    return work.Run(arguments);
  };
  EXPECT_THAT(probe({"dense", "--data", "valid.txt"}), Exits(2, "dense"));
  EXPECT_THAT(probe({"run"}), Exits(2, "--data"));
  EXPECT_THAT(probe({"run", "--data", "missing.jsonl"}), Exits(2, "missing.jsonl"));
  EXPECT_THAT(probe({"run", "--data", "valid.txt", "--layers", "2"}),
              Exits(2, "with experts: 0, 1"));
  EXPECT_THAT(probe({"run", "--data", "valid.txt", "--measures", "esi"}), Exits(2, "'essi'"));
  EXPECT_THAT(probe({"run", "--data", "valid.txt", "--basis-rank", "32"}),
              Exits(2, "below the width"));
  EXPECT_FALSE(fs::exists(work / "found"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "callbacks=[{type: probes, neighbours: 2}]"}),
              Exits(2, "neighbours"));
}

TEST_F(Probes, CallADivergedModelThat) {
  EXPECT_THAT(work.Train({"optimizer.lr=3e38", "callbacks=[{type: probes, every: 1}]"}),
              Exits(1, "diverged"));
}

TEST_F(Probes, ReadACaptureAndNameItsFaults) {
  const auto probe = [&](int64_t score_rows, float first_input, int32_t first_expert,
                         Arguments more = {}, const std::string& shell_setup = "") {
    const Random random(0, "capture");
    std::vector<float> values(400 * 8);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i == 0 ? first_input : random.Normal(i);
    std::vector<int32_t> sources, experts;
    for (int t = 0; t < 400; ++t) {
      sources.push_back(7 * (t % 20));
      experts.push_back(t == 0 ? first_expert : t % 3);
    }
    SafetensorsWriter file(work / "c.safetensors",
                           {{"sources", DType::kI32, {400}},
                            {"layers.5.experts", DType::kI32, {400, 1}},
                            {"layers.5.inputs", DType::kF32, {400, 8}},
                            {"layers.5.scores", DType::kF32, {score_rows, 3}},
                            {"layers.5.weights", DType::kF32, {400, 1}}});
    for (const auto& integers : {sources, experts}) file.Append(std::as_bytes(std::span(integers)));
    file.Append(std::as_bytes(std::span(values)));
    file.Append(std::as_bytes(std::span(values).subspan(1, score_rows * 3 + 400)));
    file.Finish();
    more.insert(more.begin(),
                {"probe", "c.safetensors", "--out", "found", "--overwrite", "--json"});
    return work.Run(more, shell_setup);
  };
  const json result = json::parse(probe(400, 0, -1).out);
  ExpectEveryGapExplained(result);
  EXPECT_EQ(result["sources"], 20);
  for (const std::string threads : {"1", "3"}) {
    EXPECT_EQ(json::parse(probe(400, 0, -1, {}, "export OMP_NUM_THREADS=" + threads).out), result);
  }
  EXPECT_EQ(result["layers"][0]["layer"], 5);
  EXPECT_THAT(Why(result["layers"][0], "output_essi"), HasSubstr("needs the model"));
  EXPECT_THAT(probe(399, 0, 0), Exits(2, "layers.5.scores must be", "[400, "));
  EXPECT_THAT(probe(400, NAN, 0), Exits(2, "not finite"));
  EXPECT_THAT(probe(400, 0, 3), Exits(2, "row 0 of layers.5.experts has 3"));
  EXPECT_THAT(probe(400, 0, 0, {"--top-k", "2"}), Exits(2, "takes no --top-k"));
}

TEST_F(Probes, ACensusHasEachModelsOwnResultsAndGoesOnWhereItStopped) {
  ASSERT_THAT(work.Train({kKeepEveryExpert}), Exits(0));
  ASSERT_THAT(work.Train({kKeepEveryExpert, "out=other/run", "seed=1"}), Exits(0));
  work.Write("small.yaml", "draws: 100\n");
  const Arguments rest = {"--data",     "held_out.jsonl", "--settings",
                          "small.yaml", "--out",          "census"};
  EXPECT_THAT(work.Run(Arguments{"census", "run", "missing"} + rest), Exits(2, "missing"));
  EXPECT_THAT(work.Run(Arguments{"census", "run", "--layers", "9"} + rest), Exits(2, "layers"));
  EXPECT_FALSE(fs::exists(work / "census"));

  const Arguments both = Arguments{"census", "run", "other/run"} + rest;
  const json models = work.RunForJson(both)["models"];
  EXPECT_EQ(models[1], Probe({"--draws", "100"}, "other/run"));
  EXPECT_NE(models[0]["macro"], models[1]["macro"]);
  const std::string essi = fmt::format("{:.3f}", models[1]["layers"][0]["essi"].get<double>());
  EXPECT_THAT(ReadFile(work / "census/report.html"),
              testing::AllOf(HasSubstr("Overlap and coherence"), HasSubstr(essi)));

  fs::remove_all(work / "run");
  const Outcome again = work.Run(both);
  EXPECT_THAT(again.out, testing::AllOf(HasSubstr("other--run"), HasSubstr(essi)));
  ASSERT_THAT(work.Train({kKeepEveryExpert, "seed=2"}), Exits(0));
  EXPECT_THAT(work.Run(both), Exits(2, "has changed since"));
  work.Write("small.yaml", "draws: 200\n");
  EXPECT_THAT(work.Run(both), Exits(2, "other data or settings"));
}

}  // namespace
}  // namespace starmoe
