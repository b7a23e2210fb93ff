// Models in and out: eval, export, upcycling and hub names.

#include <gtest/gtest.h>

#include "tests/support/mock_hub.h"
#include "tests/support/program.h"
#include "tests/support/torch_files.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

class Models : public testing::Test {
 protected:
  double LossOf(const std::string& model) const {
    return work.RunForJson({"eval", model, "--task", "perplexity", "--data", "valid.txt",
                            "--device", "cpu", "--precision", "fp32"})["loss"];
  }

  // Trains from the model into child/, for one step that changes no weight.
  Outcome StartFrom(const std::string& model, Arguments overrides = {}) const {
    work.Write(
        "child.yaml",
        "{device: cpu, precision: fp32, train: {steps: 1, batch_size: 2}, optimizer: {lr: 0},"
        " data: {train: train.txt, seq_len: 16}, out: child}");
    overrides.insert(overrides.begin(), {"train", "child.yaml", "model.init_from=" + model});
    return work.Run(overrides);
  }

  void WriteTask() const {
    fs::create_directory(work / "piqa");
    work.Write("piqa/valid.jsonl", R"({"goal": "a", "sol1": "b c d e f", "sol2": "b", "label": 1}
                                      {"goal": "b", "sol1": "c", "sol2": "c d e f g", "label": 0}
                                      {"goal": "c", "sol1": "d", "sol2": "d e f g h", "label": 1})");
  }

  Workspace work;
};

TEST_F(Models, PerplexityIsTheRunsValidationLossAndSurvivesExport) {
  ASSERT_THAT(work.Train({"model.rope_theta=50", "model.moe.top_k=1"}), Exits(0));
  const double expected = work.Metrics().back()["valid_loss"];
  EXPECT_NEAR(LossOf("run"), expected, 1e-5);
  EXPECT_EQ(work.RunForJson({"export", "run", "--out", "new/hf/"})["model_type"], "qwen2_moe");
  fs::remove_all(work / "run");
  EXPECT_NEAR(LossOf("new/hf"), expected, 1e-5);
  EXPECT_THAT(work.Run({"export", "new/hf", "--out", "new"}), Exits(2, "not an empty folder"));
}

TEST_F(Models, UpcyclingEverySecondLayerKeepsTheLoss) {
  ASSERT_THAT(work.Train({"model={layers: 4, ffn_width: 20, moe: {layers: []}}"}), Exits(0));
  EXPECT_THAT(StartFrom("run", {"model.moe={experts: 4, expert_width: 8}"}),
              Exits(2, "expert_width 20"));
  ASSERT_THAT(StartFrom("run", {"model.moe.layers=[1,3]"}), Exits(0, "upcycling 2 of 4"));
  EXPECT_TRUE(work.Metrics("child")[0].contains("router/3/load"));
  EXPECT_NEAR(LossOf("child"), LossOf("run"), 1e-5);

  EXPECT_THAT(StartFrom("child", {"model.moe.layers=[1]", "out=more"}), Exits(2, "layer 3"));
  ASSERT_THAT(StartFrom("child", {"model.moe.layers=[0,1,3]", "out=more"}), Exits(0, "1 of 4"));
  EXPECT_NEAR(LossOf("more"), LossOf("run"), 1e-5);
}

TEST_F(Models, AnotherRouterTakesOverStarsWholeGateOrSaysThatItCannot) {
  ASSERT_THAT(work.Train(), Exits(0));
  for (const std::string change :
       {"type: linear", "mix: identity, gha_rate: 0", "interpolate: false, gha_rate: 0"}) {
    ASSERT_THAT(StartFrom("run", {"model.moe.router={" + change + "}"}), Exits(0, "takes over"));
    EXPECT_NEAR(LossOf("child"), LossOf("run"), 1e-5) << change;
    fs::remove_all(work / "child");
  }
  EXPECT_THAT(StartFrom("run", {"model.moe.router.type=cosine"}), Exits(0, "so they change"));
  EXPECT_THAT(StartFrom("run", {"out=same"}).err, testing::Not(HasSubstr("the routes")));
}

TEST_F(Models, AnImportedModelKeepsItsContextThroughShorterTraining) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf", "--context", "100"}), Exits(0));
  ASSERT_THAT(StartFrom("hf"), Exits(0));
  ASSERT_THAT(work.Run({"export", "child", "--out", "again"}), Exits(0));
  EXPECT_EQ(json::parse(ReadFile(work / "again/config.json"))["max_position_embeddings"], 100);
}

TEST_F(Models, AHubNameServesAsModelAndTokenizerAndThenOffline) {
  ASSERT_THAT(work.Train({"model.tie_embeddings=true"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf", "--shard-gb", "1e-4"}), Exits(0));
  MockHub::Files files;
  for (const auto& file : fs::directory_iterator(work / "hf"))
    files[file.path().filename()] = ReadFile(file);
  MockHub hub;
  hub.Commit(std::string(40, 'a'), files);
  HubEnvironment environment(hub.url(), work / "home");

  ASSERT_THAT(work.Run({"check", "finetune", "model.init_from=owner/name"}), Exits(0));
  for (const MockRequest& request : hub.Requests("GET")) {
    EXPECT_FALSE(request.path.ends_with(".safetensors")) << "check downloads no weights";
  }
  EXPECT_THAT(work.Run({"prepare", "valid.txt", "--tokenizer", "owner/name", "--out", "v"}),
              Exits(0));
  const double loss = LossOf("owner/name");
  EXPECT_EQ(loss, LossOf("hf"));
  EXPECT_THAT(work.Run({"generate", "owner/absent"}), Exits(2, "no owner/absent here"));

  const size_t requests = hub.Requests().size();
  EXPECT_THAT(work.Run({"generate", "run/absent"}), Exits(2, "not a folder"));
  EXPECT_THAT(work.Run({"generate", "name"}), Exits(2, "needs its owner"));
  EXPECT_THAT(work.Run({"prepare", "valid.txt", "--tokenizer", "name", "--out", "w"}),
              Exits(2, "needs its owner"));
  environment.Set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(LossOf("owner/name"), loss);
  EXPECT_THAT(StartFrom("owner/name"), Exits(0));
  EXPECT_EQ(hub.Requests().size(), requests);

  // A run goes on without the hub, but never takes its own copy for another name's.
  const Arguments named = {"data.tokenizer=owner/name", "train.steps=2"};
  EXPECT_THAT(StartFrom("owner/name", named), Exits(0, "from step 1"));
  fs::remove_all(work / "home");
  EXPECT_THAT(StartFrom("owner/name", named), Exits(0, "finished"));
  EXPECT_THAT(StartFrom("owner/other", named), Exits(2, "owner/other"));
  EXPECT_THAT(StartFrom("owner/name", {"data.tokenizer=owner/other"}), Exits(2, "owner/other"));
}

TEST_F(Models, TheHubsTorchFileIsTakenOnlyWithoutSafetensors) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(0));
  MockHub::Files files = {{"pytorch_model.bin", TorchZip(StateDictPickle())}};
  for (const auto& file : fs::directory_iterator(work / "hf"))
    files[file.path().filename()] = ReadFile(file);
  MockHub hub;
  const HubEnvironment environment(hub.url(), work / "home");
  hub.Commit(std::string(40, 'a'), files);
  files.erase("model.safetensors");
  hub.Commit(std::string(40, 'b'), files, "torch");
  files.erase("pytorch_model.bin");
  hub.Commit(std::string(40, 'c'), files, "bare");

  EXPECT_THAT(work.Run({"generate", "owner/name"}), Exits(0));
  const Arguments check = {"check", "finetune", "model.init_from=owner/name@torch"};
  EXPECT_THAT(work.Run(check), Exits(0, "on the hub"));
  for (const MockRequest& request : hub.Requests("GET")) {
    EXPECT_FALSE(request.path.ends_with(".bin"));
  }
  EXPECT_THAT(work.Run({"generate", "owner/name@torch"}), Exits(2, "has no tensor"));
  EXPECT_THAT(work.Run(check), Exits(2, "has no tensor"));
  EXPECT_THAT(work.Run({"check", "finetune", "model.init_from=owner/name@bare"}),
              Exits(2, "no weights"));
}

TEST_F(Models, CheckRefusesWhatTheRunRefuses) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(0));
  const auto both_refuse = [&](const std::string& change, const std::string& message) {
    EXPECT_THAT(StartFrom("hf", {change}), Exits(2, message));
    EXPECT_THAT(work.Run({"check", "child.yaml", "model.init_from=hf", change}), Exits(2, message));
  };
  both_refuse("data.tokenizer=absent.json", "absent.json");
  json config = json::parse(ReadFile(work / "hf/config.json"));
  config["vocab_size"] = 999;
  for (const auto& [file, content, message] : std::vector<std::array<std::string, 3>>{
           {"hf/config.json", config.dump(), "its config.json makes it [999"},
           {"hf/model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
           {"hf/model.safetensors", ReadFile(work / "hf/model.safetensors") + "x", "not a valid"},
           {"hf/tokenizer.json", "{", "not JSON"}}) {
    const std::string before = ReadFile(work / file);
    work.Write(file, content);
    both_refuse("seed=0", message);
    work.Write(file, before);
  }
  EXPECT_THAT(work.Run({"check", "child.yaml", "model.init_from=hf"}), Exits(0));
  fs::remove(work / "hf/model.safetensors");
  both_refuse("seed=0", "no weights");
}

TEST_F(Models, AnImportedParentIsKnownByItsWeights) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "sharded", "--shard-gb", "1e-4"}), Exits(0));
  ASSERT_THAT(StartFrom("hf"), Exits(0));
  EXPECT_THAT(StartFrom("sharded", {"train.steps=2"}), Exits(0, "from step 1"));
  std::string weights = ReadFile(work / "hf/model.safetensors");
  weights[weights.size() - 4] ^= 1;
  work.Write("hf/model.safetensors", weights);
  EXPECT_THAT(StartFrom("hf", {"train.steps=3"}), Exits(2, "model.init_from"));
}

TEST_F(Models, AParentsExpertsAreComparedLayerByLayer) {
  ASSERT_THAT(work.Train({"train.steps=1", "model.layers=3",
                          "model.moe={layers: [1, 2], experts: [4, 8]}"}),
              Exits(0));
  const auto check = [&](const char* model) {
    return work.Run(
        {"check", "finetune", "out=child", "model.init_from=run", std::string("model=") + model});
  };
  EXPECT_THAT(check("{layers: 2, moe: {layers: [1], experts: 4}}"), Exits(0));
  EXPECT_THAT(check("{layers: 2, moe: {layers: [0, 1]}}"),
              Exits(2, "experts is 8", "have 4 in layer 1"));
  EXPECT_THAT(check("{moe: {top_k: [1, 2], router: {normalize_weights: true}}}"),
              Exits(0, "makes every weight 1"));
}

TEST_F(Models, AnIndexCannotNameAFileElsewhere) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  ASSERT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(0));
  fs::rename(work / "hf/model.safetensors", work / "outside");
  for (const std::string& name : {std::string("../outside"), (work / "outside").string()}) {
    work.Write("hf/model.safetensors.index.json", json{{"weight_map", {{"a", name}}}}.dump());
    EXPECT_THAT(work.Run({"generate", "hf"}), Exits(2, "outside the folder"));
  }
}

TEST_F(Models, TheCallbackLogsWhatEvalPrintsAndLeavesTrainingAlone) {
  WriteTask();
  ASSERT_THAT(work.Train({"callbacks=[{type: zero_shot, data: piqa, tasks: piqa, every: 7}]"}),
              Exits(0));
  ASSERT_THAT(work.Train({"out=plain"}), Exits(0));
  EXPECT_EQ(work.FinalState(), work.FinalState("plain"));
  EXPECT_TRUE(work.Metrics()[6].contains("zero_shot/mean"));
  EXPECT_FALSE(work.Metrics()[7].contains("zero_shot/mean"));

  const Arguments eval = {"eval", "run", "--task", "PIQA", "--data", ".", "--examples", "each"};
  const json report = work.RunForJson(eval);
  // A choice is always likelier than its own continuation.
  EXPECT_EQ(report["examples"], 3);
  EXPECT_DOUBLE_EQ(report["acc"], 2.0 / 3);
  EXPECT_DOUBLE_EQ(report["acc_stderr"], 1.0 / 3);
  EXPECT_EQ(work.Metrics().back()["zero_shot/piqa/acc"], report["acc"]);
  EXPECT_EQ(work.Metrics().back()["zero_shot/mean"], report["acc_norm"]);
  EXPECT_THAT(ReadFile(work / "each"), HasSubstr(R"({"task":"piqa","example":2,)"));
  EXPECT_THAT(work.Run(eval), Exits(2, "each exists"));
}

TEST_F(Models, EvalSaysWhatIsWrong) {
  WriteTask();
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  const auto eval = [&](Arguments rest) {
    rest.insert(rest.begin(), {"eval", "run", "--task"});
    return work.Run(rest);
  };
  EXPECT_THAT(eval({"perplexty", "--data", "valid.txt"}), Exits(2, "did you mean 'perplexity'"));
  EXPECT_THAT(eval({"zero_shot", "--data", "."}), Exits(2, "has no arc_easy"));
  EXPECT_THAT(eval({"piqa", "--data", "absent.jsonl"}), Exits(2, "absent.jsonl"));
  EXPECT_THAT(eval({"piqa", "--data", "piqa", "--expert-ranks", "3"}), Exits(2, "must divide"));
  EXPECT_THAT(eval({"perplexity", "--data", "valid.txt", "--seq-len", "999"}), Exits(2, "1000"));
  EXPECT_THAT(eval({"piqa", "--data", "piqa", "--seq-len", "2"}), Exits(0, "run whole"));
  EXPECT_THAT(work.Train({"out=b", "callbacks=[{type: zero_shot, data: absent, tasks: piqa}]"}),
              Exits(2, "absent"));
  EXPECT_FALSE(fs::exists(work / "b/recipe.yaml"));
}

}  // namespace
}  // namespace starmoe
