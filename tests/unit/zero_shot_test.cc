#include "recipes/tasks/pretrain/zero_shot.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "data/core/utf8.h"
#include "data/zero_shot/python_text.h"
#include "data/zero_shot/task_files.h"
#include "recipes/model/generate.h"
#include "tests/support/files.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

auto Is(const std::string& prompt, const std::vector<std::string>& choices, int64_t gold) {
  return testing::FieldsAre(prompt, choices, gold, testing::_);
}

class Questions : public testing::Test {
 protected:
  Path Write(const Path& name, std::string_view content = "{}") const {
    std::filesystem::create_directories((folder.path() / name).parent_path());
    return folder.Write(name.string(), content);
  }

  static const ZeroShotTask& Task(const std::string& name) {
    return *ZeroShotTasksNamed({name})[0];
  }

  std::vector<Question> Read(const std::string& task, std::string_view lines) const {
    return ReadQuestions(Task(task), Write("valid.jsonl", lines), 0);
  }

  ScratchFolder folder;
};

TEST_F(Questions, ArcInTheAuthorsFormAndTheHubs) {
  const auto expected = Is("Question: Why?\nAnswer:", {"a", "b"}, 1);
  EXPECT_THAT(Read("arc_easy",
                   "\xef\xbb\xbf"
                   R"({"question": "Why?", "choices": {"text": ["a", "b"], "label": ["1", "2"]},)"
                   R"( "answerKey": "2"})"
                   "\r\n\r\n"
                   R"({"question": {"stem": "Why?", "choices": [{"text": "a", "label": "A"},)"
                   R"( {"text": "b", "label": "B"}]}, "answerKey": "B"})"),
              ElementsAre(expected, expected));
}

TEST_F(Questions, BoolQHasItsAnswerUnderEitherName) {
  const auto with = [](int gold) {
    return Is("P.\nQuestion: is it?\nAnswer:", {"no", "yes"}, gold);
  };
  EXPECT_THAT(Read("boolq", R"({"passage": "P.", "question": "is it", "answer": true}
                               {"passage": "P.", "question": "is it", "label": 0})"),
              ElementsAre(with(1), with(0)));
}

TEST_F(Questions, HellaSwagLosesItsMarkup) {
  EXPECT_THAT(Read("hellaswag",
                   R"({"activity_label": "Art", "ctx_a": "[header] Go [title] On", "label": "1",)"
                   R"( "ctx_b": "éT TOI", "endings": ["\u00a0a [x] b [c\n] ", "d    e"]})"),
              ElementsAre(Is("Art: Go. On Ét toi", {"a b [c\n]", "d  e"}, 1)));
}

TEST_F(Questions, PiqasLabelsLieBesideIt) {
  const char* line = R"({"goal": "G", "sol1": "a", "sol2": "b"})";
  EXPECT_THAT([&] { Read("piqa", line); }, IsRejected("valid-labels.lst"));
  Write("valid-labels.lst", "1\r\n\r\n");
  EXPECT_THAT(Read("piqa", line), ElementsAre(Is("Question: G\nAnswer:", {"a", "b"}, 1)));
  Write("valid-labels.lst", "1\n0\n");
  EXPECT_THAT([&] { Read("piqa", line); }, IsRejected("2 labels for 1"));
}

TEST_F(Questions, RaceInItsThreeForms) {
  const auto expected = Is("Article: T\n\nIt's b\nQuestion: Who?\nAnswer: c\nLast", {"e", "f"}, 1);
  Write(
      "test/high/1.txt",
      R"({"article": "T", "questions": ["It's  _  .", "Who?", "Last"], "answers": ["B", "A", "B"],)"
      R"( "options": [["a", "b"], ["c", "d"], ["e", "f"]]})");
  Write("test/middle/1.txt");
  Write("train/high/1.txt");
  for (const char* given : {"", "test", "test/high"}) {
    EXPECT_THAT(ReadQuestions(Task("race"), folder / given, 0), ElementsAre(expected)) << given;
  }
  const nlohmann::json harness = {
      {"article", "T"},
      {"problems", R"([{'question': "It's  _  .", 'answer': 'B', 'options': ['a', '\x62']},
                       {'question': 'Who?', 'answer': 'A', 'options': ['c', 'd\'']},
                       {'question': 'Last', 'answer': 'B', 'options': ['e', 'f']}])"}};
  EXPECT_THAT(Read("race", harness.dump()), ElementsAre(expected));
  EXPECT_THAT(
      Read("race",
           R"({"article": "T", "question": "It's  _  .", "answer": "B", "options": ["a", "b"]}
                      {"article": "T", "question": "Who?", "answer": "A", "options": ["c", "d"]}
                      {"article": "T", "question": "Last", "answer": "B", "options": ["e", "f"]}
                      {"article": "U", "question": "Only", "answer": "A", "options": ["g", "h"]})"),
      ElementsAre(expected, Is("Article: U\n\nOnly", {"g", "h"}, 0)));
}

TEST_F(Questions, AFaultIsNamedWithItsLine) {
  EXPECT_THAT([&] { Read("boolq", "\n{\"question\": \"q\"}"); },
              IsRejected("valid.jsonl:2", "passage"));
  EXPECT_THAT([&] { Read("boolq", R"({"passage": "", "question": "", "label": -1})"); },
              IsRejected("valid.jsonl:1", "validation split"));
  EXPECT_THAT([&] { Read("boolq", ""); }, IsRejected("no questions"));
  EXPECT_THAT([&] { Task("helaswag"); }, IsRejected("did you mean 'hellaswag'"));
}

TEST_F(Questions, AFolderGivesTheTasksOwnSplitOrSaysWhyNot) {
  const Path easy = Write("ARC-Easy/ARC-Easy-Test.jsonl");
  Write("ARC-Easy/ARC-Easy-Dev.jsonl");
  Write("ARC-Challenge/test-00000-of-00001.parquet");
  Write(".cache/ARC-Easy/test.json");
  EXPECT_THAT(FilesOfTask(Task("arc_easy"), folder.path()), ElementsAre(easy));
  EXPECT_EQ(FolderOfTask(Task("arc_easy"), folder.path()), easy.parent_path());
  EXPECT_THAT([&] { FilesOfTask(Task("piqa"), folder / "ARC-Challenge"); },
              IsRejected("validation"));
  Write("ARC-Easy/test-again.jsonl");
  EXPECT_THAT([&] { FilesOfTask(Task("arc_easy"), folder / "ARC-Easy"); }, IsRejected("could be"));

  const auto shards = [&] { return FilesOfTask(Task("boolq"), folder.path()); };
  std::filesystem::remove_all(folder / "ARC-Easy");
  Write("val-1-of-2.jsonl");
  EXPECT_THAT(shards, IsRejected("one of 2 shards"));
  Write("val-0-of-2.jsonl");
  EXPECT_EQ(shards().size(), 2);
  Write("val-0-of-2.jsonl.gz");
  EXPECT_THAT(shards, IsRejected("could be"));
}

TEST(PythonText, CountsAndStripsCharactersNotBytes) {
  EXPECT_EQ(CountCharacters("añ😀"), 3);
  EXPECT_EQ(python::Strip("\u2003\x1f a\u200b\n"), "a\u200b");
  EXPECT_EQ(python::ParseLiteral(R"(['\U0001f600\u00e9\n\\"'])")[0], "😀é\n\\\"");
}

// Against the decoder, which has no batches or padding.
TEST(ScoreAll, EqualsDecodingEachRequestAlone) {
  const TinyModel tiny({"model.attention_bias=all", "model.qk_norm=projection"});
  const Random random(0, "requests");
  std::vector<ScoreRequest> requests;
  std::vector<double> expected;
  for (int i = 0; i < 24; ++i) {
    // Each pair shares all but the last token, which in the second is the likeliest.
    const int length = 2 + i / 2 * 3, scored = i % 4 < 2 ? 1 : length / 2;
    ScoreRequest& request = requests.emplace_back(ScoreRequest{{i / 2}, scored, true});
    Continuation continuation(tiny.model, length);
    expected.push_back(0);
    for (int t = 1; t < length; ++t) {
      const std::vector<float> logits = continuation.Feed(std::span(request.tokens).last(1));
      const auto likeliest = std::ranges::max_element(logits) - logits.begin();
      const auto other = (likeliest + 1 + random.Bits(i / 2 * 100 + t) % 399) % 400;
      request.tokens.push_back(
          static_cast<int32_t>(i % 2 == 1 && t == length - 1 ? likeliest : other));
      double total = 0;
      for (const float logit : logits) total += std::exp(logit);
      if (t >= length - scored) expected.back() += logits[request.tokens.back()] - std::log(total);
    }
  }
  for (const int64_t batch_tokens : {1, 100, 10000}) {
    const std::vector<Score> scores = ScoreAll(tiny.model, requests, batch_tokens);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_NEAR(scores[i].log_probability, expected[i], 1e-5 * -expected[i]) << i;
      EXPECT_EQ(scores[i].greedy, i % 2 == 1 && requests[i].scored == 1) << i;
    }
  }
}

}  // namespace
}  // namespace starmoe
