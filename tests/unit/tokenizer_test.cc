#include "data/text/tokenizer.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <vector>

#include "data/text/passages.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

std::string Repeat(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

std::vector<int32_t> EncodeInPassages(const std::string& text, const Tokenizer& tokenizer) {
  const ScratchFolder folder;
  PassageReader reader({folder.Write("long.txt", text)}, tokenizer);
  std::vector<int32_t> tokens;
  while (const auto passage = reader.Next()) {
    EXPECT_LE(passage->text.size(), 64U << 10);
    const std::vector<int32_t> part = Encode(*passage, tokenizer);
    tokens.insert(tokens.end(), part.begin(), part.end());
  }
  return tokens;
}

TEST(Tokenizer, AnyTextRoundTrips) {
  const std::vector<std::string> parts = {" ",  "\n", "\r", "\t", "the",  "é",      "e\u0301",
                                          "星", "😀", "ﬁ",  "７", "</s>", "<0x41>", {'\0'}};
  const auto round_trips = [&] {
    std::string text;
    for (const size_t index : *rc::gen::arbitrary<std::vector<size_t>>()) {
      text += parts[index % parts.size()];
    }
    RC_ASSERT(SmallTokenizer().Decode(SmallTokenizer().Encode(text)) == text);
  };
  const auto result = rc::detail::checkTestable(round_trips, rc::detail::TestMetadata(),
                                                rc::detail::TestParams{.seed = 1});
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << result;
}

TEST(Tokenizer, TrainsSilentlyAndRepeatablyAndCompresses) {
  const ScratchFolder folder;
  const std::string text = MadeUpText(20'000);
  testing::internal::CaptureStderr();
  const auto tokenizer = TrainTokenizer({folder.Write("a.txt", text)}, 400);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(tokenizer->vocab_size(), 400);
  EXPECT_EQ(tokenizer->fingerprint(), SmallTokenizer().fingerprint());
  EXPECT_LT(tokenizer->Encode(text).size(), text.size() / 2);
  EXPECT_EQ(tokenizer->Decode(std::vector{tokenizer->end_of_text(), 400}), "");
}

TEST(Tokenizer, FitsTinyTextsAndTinyVocabularies) {
  const ScratchFolder folder;
  const Path tiny = folder.Write("tiny.txt", "hi");
  const auto tokenizer = TrainTokenizer({tiny}, 8192);
  EXPECT_LT(tokenizer->vocab_size(), 270);
  EXPECT_EQ(tokenizer->Decode(tokenizer->Encode(" hi you\n")), " hi you\n");
  for (const int64_t size : {260, 261, 270}) {
    const auto small = TrainTokenizer({folder.Write("a.txt", MadeUpText(5000))}, size);
    EXPECT_LE(small->vocab_size(), size);
    EXPECT_EQ(small->Decode(small->Encode(" hi you\n")), " hi you\n");
  }
  EXPECT_THAT([&] { TrainTokenizer({tiny}, 256); }, IsRejected("256", "at least 260"));
  EXPECT_THAT([&] { TrainTokenizer({folder.Write("empty.txt", "")}, 300); },
              IsRejected("empty.txt", "no text"));
}

TEST(Tokenizer, SamplesAllOfALargeInput) {
  const ScratchFolder folder;
  const std::vector<std::string> sample = SampleText(
      {folder.Write("a", Repeat("a ", 6 << 20)), folder.Write("b", Repeat("b ", 2 << 20))});
  ASSERT_EQ(sample.size(), 4096U);
  const auto late = std::ranges::count_if(sample, [](auto& text) { return text.ends_with('b'); });
  EXPECT_NEAR(late, 1024, 100);
}

TEST(Tokenizer, LoadsWhatItSaved) {
  const ScratchFolder folder;
  EXPECT_FALSE(HasTokenizer(folder.path()));
  EXPECT_THAT([&] { LoadTokenizer(folder.path()); }, IsRejected("tokenizer.model"));
  SmallTokenizer().Save(folder.path());
  EXPECT_TRUE(HasTokenizer(folder.path()));
  EXPECT_EQ(LoadTokenizer(folder.path())->Encode("a gate"), SmallTokenizer().Encode("a gate"));
  EXPECT_EQ(LoadTokenizer(folder / "tokenizer.model")->fingerprint(),
            SmallTokenizer().fingerprint());
  for (const char* content : {"", "{\"model\": {}}"}) {
    EXPECT_THAT([&] { LoadTokenizer(folder.Write("other.model", content)); },
                IsRejected("other.model", "SentencePiece"));
  }
}

TEST(Tokenizer, Llama2GivesThePublishedIds) {
  const auto folder = RealData("tokenizers");
  if (!folder) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  const auto tokenizer = LoadTokenizer(*folder / "llama2");
  const std::string cases = ReadFile(*folder / "expected/ggml-vocab-llama-spm.gguf.inp");
  std::istringstream answers(ReadFile(*folder / "expected/ggml-vocab-llama-spm.gguf.out"));
  const std::string separator = "\n__ggml_vocab_test__\n";
  size_t start = 0;
  for (std::string line; std::getline(answers, line);) {
    const size_t end = cases.find(separator, start);
    std::string ids;
    for (const int32_t id : tokenizer->Encode(cases.substr(start, end - start))) {
      ids += " " + std::to_string(id);
    }
    EXPECT_EQ(ids, line);
    start = end + separator.size();
  }
  EXPECT_EQ(start, cases.size());
}

// Prose, then long stretches with no space and with no line end either.
std::string AwkwardText() {
  std::string unspaced = MadeUpText(200'000, 1), unbroken = MadeUpText(200'000, 2);
  std::erase(unspaced, ' ');
  std::erase_if(unbroken, [](char byte) { return byte == ' ' || byte == '\n'; });
  return MadeUpText(750'000) + unspaced + unbroken;
}

TEST(Passages, GiveTheIdsOfTheWholeText) {
  const std::string text = AwkwardText();
  EXPECT_TRUE(EncodeInPassages(text, SmallTokenizer()) == SmallTokenizer().Encode(text));
}

TEST(Passages, GiveTheIdsOfTheWholeTextDespiteADummyPrefix) {
  const auto folder = RealData("tokenizers/llama2");
  if (!folder) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  const auto tokenizer = LoadTokenizer(*folder);
  const std::string text = AwkwardText();
  EXPECT_TRUE(EncodeInPassages(text, *tokenizer) == tokenizer->Encode(text));
}

TEST(Passages, LoseNoTextInAnEndlessWord) {
  const std::string text = Repeat("ing", 600'000) + Repeat(" ", 600'000);
  EXPECT_TRUE(SmallTokenizer().Decode(EncodeInPassages(text, SmallTokenizer())) == text);
}

TEST(Passages, LoseNoTextWhenATokenSpansTheCut) {
  const Passage passage{.text = "pert", .context_size = 3};
  ASSERT_EQ(SmallTokenizer().Encode("pert").size(), 1U);
  EXPECT_EQ(SmallTokenizer().Decode(Encode(passage, SmallTokenizer())), "t");
}

}  // namespace
}  // namespace starmoe
