// Whatever decides a result is known by its content.

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "tests/support/program.h"
#include "tests/support/text.h"
#include "tests/support/tokenizers.h"

namespace starmoe {
namespace {

class RunInputsTest : public testing::Test {
 protected:
  Outcome Train(Arguments overrides) const {
    overrides.insert(overrides.begin(), "train.steps=2");
    return work.Train(overrides);
  }

  Outcome Study(const std::string& text, Arguments arguments = {}) const {
    work.Write("s.yaml",
               "out: study\nseeds: [0]\nbase: {extends: tiny.yaml, train: {steps: 2}}\n" + text);
    arguments.insert(arguments.begin(), {"study", "s.yaml"});
    return work.Run(arguments);
  }

  nlohmann::json StudyResults() const {
    return nlohmann::json::parse(ReadFile(work / "study/study.json"));
  }

  // Writes `foreign`, a tokenizer of the same size with other pieces.
  void MakeForeignTokenizer() const {
    std::string text = MadeUpText(20'000);
    for (char& letter : text) letter = letter >= 'a' && letter <= 'z' ? 'a' + 'z' - letter : letter;
    std::filesystem::create_directory(work / "foreign");
    TrainTokenizer({work.Write("foreign.txt", text)}, 400)->Save(work / "foreign");
  }

  Workspace work;
};

TEST_F(RunInputsTest, AResumeIsRefusedOnAnotherParent) {
  ASSERT_THAT(Train({"out=a"}), Exits(0));
  ASSERT_THAT(Train({"out=b", "seed=1"}), Exits(0));
  ASSERT_THAT(Train({"model.init_from=a"}), Exits(0));
  EXPECT_THAT(Train({"model.init_from=b"}), Exits(2, "a at step 2 -> b at step 2"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "model.init_from=b"}), Exits(2, "-> b at step 2"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "seed=1"}), Exits(2, "seed: 0 -> 1"));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "out=."}), Exits(2, "would overwrite"));
  EXPECT_EQ(work.RunForJson({"check", "tiny.yaml"})["recipe"]["model"]["init_from"], "a");
  EXPECT_THAT(Train({"model.init_from=./typo"}), Exits(2, "typo"));
  EXPECT_THAT(Train({"out=a", "model.init_from=b"}), Exits(2, "none -> b"));
  std::filesystem::copy(work / "a", work / "copy", std::filesystem::copy_options::recursive);
  ASSERT_THAT(Train({"out=a", "train.steps=3"}), Exits(0));
  EXPECT_THAT(Train({"model.init_from=a"}), Exits(2, "a at step 2 -> a at step 3"));
  EXPECT_THAT(Train({"model.init_from=copy", "train.steps=3"}), Exits(0, "from step 2"));
  EXPECT_THAT(Train({"model.init_from=", "train.steps=4"}), Exits(0, "from step 3"));
  EXPECT_THAT(ReadFile(work / "run/recipe.yaml"), testing::HasSubstr("init_from: copy"));
}

TEST_F(RunInputsTest, AResumeIsRefusedOnOtherHeldOutDataOrQuestions) {
  work.Write("test.jsonl", R"({"text": "one two"})");
  ASSERT_THAT(Train({"callbacks=[{type: zero_shot, data: test.jsonl, tasks: [lambada_openai]}]"}),
              Exits(0));
  EXPECT_THAT(Train({"data.valid_samples=1"}), Exits(2, "data.valid:", "-> 1 samples"));
  work.Write("test.jsonl", R"({"text": "one three"})");
  EXPECT_THAT(Train({}), Exits(2, "zero_shot/lambada_openai: the content"));
  // Going without for a while does not make the run forget.
  ASSERT_THAT(Train({"callbacks=[]", "data.valid=", "train.steps=3"}), Exits(0));
  std::filesystem::rename(work / "valid.txt", work / "moved.txt");
  work.Write("valid.txt", MadeUpText(400, 3));
  EXPECT_THAT(Train({"train.steps=4"}), Exits(2, "data.valid:"));
  EXPECT_THAT(Train({"train.steps=4", "data.valid=moved.txt"}), Exits(0, "from step 3"));
}

TEST_F(RunInputsTest, HeldOutFilesNeverEnterTraining) {
  const Arguments own_tokenizer = {"data.tokenizer=", "model.vocab_size=300"};
  ASSERT_THAT(Train({own_tokenizer[0], own_tokenizer[1], "out=clean"}), Exits(0));
  work.Write("copy.txt", ReadFile(work / "valid.txt"));
  ASSERT_THAT(Train({own_tokenizer[0], own_tokenizer[1], "data.train=*.txt"}),
              Exits(0, "leaving 2 held-out files out"));
  EXPECT_EQ(work.FinalState(), work.FinalState("clean"));
  EXPECT_THAT(Train({"out=none", "data.train=v*.txt"}), Exits(2, "leaves nothing"));
  EXPECT_THAT(
      Train({"out=none", "data={train: [train.txt, t*.txt], valid: [], valid_fraction: 0.1}"}),
      Exits(2, "whose tokens are those of the held-out train.txt"));
  ASSERT_THAT(work.Run({"prepare", "valid.txt", "--tokenizer", ".", "--out", "p"}), Exits(0));
  EXPECT_THAT(Train({"out=none", "data.train=[train.txt, p]"}), Exits(2, "p.bin, whose tokens"));
  EXPECT_THAT(Train({"out=same", "data.valid=train.txt"}), Exits(0, "not of held-out data"));
}

TEST_F(RunInputsTest, ShardsMustHaveTheModelsTokenizer) {
  MakeForeignTokenizer();
  for (const auto& [tokenizer, out] :
       {std::pair("foreign", "p/foreign"), {"tokenizer.model", "p/own"}}) {
    ASSERT_THAT(work.Run({"prepare", "train.txt", "--tokenizer", tokenizer, "--out", out}),
                Exits(0));
  }
  const auto refused = Exits(2, "p/foreign.bin was prepared with the tokenizer foreign");
  const auto score = [&](const char* data, const char* tokenizer = "") {
    return work.Run(
        {"eval", "run", "--task", "perplexity", "--data", data, "--tokenizer", tokenizer});
  };
  EXPECT_THAT(Train({"data.train=p/foreign"}), refused);
  EXPECT_THAT(Train({"data={train: [p/own], valid: [p/foreign], tokenizer: ''}"}), refused);
  EXPECT_THAT(Train({"data={train: [p/foreign, train.txt], tokenizer: ''}"}),
              Exits(2, "data.tokenizer must name", "foreign"));
  // This model has no tokenizer of its own, and still knows its ids.
  ASSERT_THAT(Train({"data={train: [p/own.*], valid: [], tokenizer: ''}"}), Exits(0));
  EXPECT_THAT(score("p/own"), Exits(0));
  EXPECT_THAT(score("valid.txt", "tokenizer.model"), Exits(0));
  EXPECT_THAT(score("p/foreign"), refused);
  EXPECT_THAT(score("valid.txt", "foreign"), Exits(2, "not the one that run was trained with"));
  EXPECT_THAT(Train({"out=tuned", "model.init_from=run", "data.tokenizer=foreign"}),
              Exits(2, "not the one"));

  ASSERT_THAT(Train({"out=own"}), Exits(0));
  EXPECT_THAT(work.Run({"check", "tiny.yaml", "out=own", "data.tokenizer=foreign"}),
              Exits(2, "not the one"));
  EXPECT_THAT(Study("grid: {data.train: [p/own, p/foreign]}", {"data.tokenizer="}),
              Exits(2, "needs data.tokenizer"));

  std::string tokens = ReadFile(work / "p/own.bin");
  tokens[10] ^= 1;
  work.Write("p/own.bin", tokens);
  EXPECT_THAT(score("p/own"), Exits(2, "p/own.bin is damaged", "p/own.starmoe.json"));
  std::filesystem::remove(work / "p/foreign.starmoe.json");  // Other programs write no such file.
  EXPECT_THAT(score("p/foreign"), Exits(0));
}

TEST_F(RunInputsTest, BitsPerByteCountTheBytesThatArePredicted) {
  // The first token is not predicted, and these two documents fill whole samples of one token.
  const std::string first = "a naïve text", second = "星 and\nmore ";
  work.Write("v.jsonl",
             nlohmann::json{{"text", first}}.dump() + nlohmann::json{{"text", second}}.dump());
  const std::vector<int32_t> ids = SmallTokenizer().Encode(first);
  const auto targets = static_cast<double>(ids.size() + SmallTokenizer().Encode(second).size() + 1);
  const auto bytes = static_cast<double>(first.size() + second.size() -
                                         SmallTokenizer().Decode({ids.data(), 1}).size());
  ASSERT_THAT(Train({"data.valid=v.jsonl", "data.seq_len=1"}), Exits(0));
  const nlohmann::json logged = work.Metrics().back();
  const double expected = logged["valid_loss"].get<double>() * targets / bytes / std::numbers::ln2;
  EXPECT_NEAR(logged["valid_bits_per_byte"], expected, 1e-9);
  EXPECT_NEAR(work.RunForJson({"eval", "run", "--task", "perplexity", "--data", "v.jsonl",
                               "--precision", "fp32"})["bits_per_byte"],
              expected, 1e-4);
}

TEST_F(RunInputsTest, AStudyIsRefusedOnceItsParentOrItsDataHasMovedOn) {
  ASSERT_THAT(Train({"out=parent"}), Exits(0));
  const std::string arms =
      "arms: {a: {model.init_from: parent}, b: {model.init_from: parent}, c: , d: }";
  ASSERT_THAT(Study(arms, {"--cell", "0"}), Exits(0));
  ASSERT_THAT(Study(arms, {"--cell", "2"}), Exits(0));
  ASSERT_THAT(Train({"out=parent", "train.steps=3"}), Exits(0));
  EXPECT_THAT(Study(arms), Exits(2, "parent at step 2 -> parent at step 3"));
  EXPECT_THAT(Study(arms, {"--cell", "1"}), Exits(2, "cannot be compared", "parent at step 3"));
  work.Write("train.txt", MadeUpText(1000, 9));
  EXPECT_THAT(Study(arms, {"--cell", "3"}), Exits(2, "the content of train.txt has changed"));
  EXPECT_FALSE(std::filesystem::exists(work / "study/b"));
}

TEST_F(RunInputsTest, UnlikeTokenizersAreComparedInBitsPerByte) {
  MakeForeignTokenizer();
  const std::string arms = "arms: {a: , b: {data.tokenizer: foreign}}\n";
  EXPECT_THAT(Study(arms + "compare: loss"), Exits(2, "tokenizers differ"));
  EXPECT_THAT(Study(arms, {"data.valid_samples=2"}), Exits(2, "different text"));
  const Outcome outcome = Study(arms);
  ASSERT_THAT(outcome, Exits(0));
  EXPECT_THAT(outcome.out, testing::Not(testing::HasSubstr("valid_loss")));
  const auto bits = [&](const std::string& arm) {
    return work.Metrics("study/" + arm + "/seed-0").back()["valid_bits_per_byte"].get<double>();
  };
  EXPECT_DOUBLE_EQ(StudyResults()["arms"][1]["difference"], bits("b") - bits("a"));
  EXPECT_THAT(ReadFile(work / "study/report.html"),
              testing::Not(testing::HasSubstr("alidation loss")));
}

TEST_F(RunInputsTest, AStudysArmsAreScoredAlike) {
  const std::string mixes = "grid: {data.train: [train.txt, valid.txt]}\n";
  const Arguments split = {"--list", "data={valid: [], valid_fraction: 0.1}"};
  EXPECT_THAT(Study(mixes, split), Exits(2, "different held-out data, as data.train differs"));
  EXPECT_THAT(Study(mixes + "across: data.train", split), Exits(0));
  EXPECT_THAT(Study(mixes, {"--list"}), Exits(0));

  // One vocabulary, but the second tokenizer never merges.
  nlohmann::json tokenizer = ByteLevelDocument();
  work.Write("merging.json", tokenizer.dump());
  tokenizer["model"]["merges"] = nlohmann::json::array();
  work.Write("plain.json", tokenizer.dump());
  EXPECT_THAT(Study("grid: {data.tokenizer: [merging.json, plain.json]}", {"--list"}),
              Exits(0, "tokenizers differ"));

  const std::string best = "checkpoint.select=best";
  ASSERT_THAT(Study("arms: {a: , b: }", {"--cell", "0", best, "train.eval_every=1"}), Exits(0));
  EXPECT_THAT(Study("arms: {a: , b: }", {best}), Exits(2, "train.eval_every 1, not 5"));
  EXPECT_THAT(Study("arms: {a: }\ncompare: typo", {best, "train.eval_every=1"}),
              Exits(2, "like typo"));
}

TEST_F(RunInputsTest, TheBestValueFollowsTheMetricsDirection) {
  work.Write("test.jsonl", R"({"text": "one two"})");
  const std::string grid = "best_over: optimizer.lr\ngrid: {optimizer.lr: [1e-5, 0.05]}\ncompare: ";
  const Arguments callback = {
      "callbacks=[{type: zero_shot, data: test.jsonl, tasks: [lambada_openai]}]"};
  // Whether the arm that was chosen has the lower of the two values.
  const auto takes_lower = [&](const std::string& metric, const std::string& more = "") {
    EXPECT_THAT(Study(grid + metric + more, callback), Exits(0));
    const nlohmann::json results = StudyResults(), &arms = results["arms"];
    const double a = arms[0]["metrics"][metric][0], b = arms[1]["metrics"][metric][0];
    EXPECT_NE(a, b);
    return results["summary"][0]["mean"][0] == std::min(a, b);
  };
  EXPECT_THAT(Study(grid + "grad_norm"), Exits(2, "better: lower"));
  EXPECT_TRUE(takes_lower("zero_shot/lambada_openai/perplexity"));
  EXPECT_FALSE(takes_lower("router/0/load_entropy"));
  EXPECT_FALSE(takes_lower("grad_norm", "\nbetter: higher"));
}

}  // namespace
}  // namespace starmoe
