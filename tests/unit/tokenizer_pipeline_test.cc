// The stages of a tokenizer.json. tests/parity compares them with the `tokenizers` package.

#include <gmock/gmock.h>

#include <future>

#include "data/tokenizers/unicode.h"
#include "tests/support/files.h"
#include "tests/support/tokenizers.h"

namespace starmoe {
namespace {

using Ids = std::vector<int32_t>;

std::unique_ptr<Tokenizer> ByteLevel(std::string_view changes = "{}",
                                     std::string_view config = "{}") {
  return LoadDocument(ByteLevelDocument(), changes, config);
}

std::string SplitOn(const std::string& regex) {
  return R"({"pre_tokenizer": {"type": "Split", "add_prefix_space": null, "pattern": {"Regex": )" +
         nlohmann::json(regex).dump() + "}}}";
}

TEST(Pipeline, MergesByRankAndFromTheLeft) {
  for (const char* changes :
       {"{}",
        R"({"model": {"merges": [["h","e"], ["Ġ","t"], ["Ġt","he"], ["a","a"], ["aa","aa"]]}})"}) {
    const auto tokenizer = ByteLevel(changes);
    EXPECT_EQ(tokenizer->Encode("the then"), (Ids{'t', 256, 258, 'n'}));
    EXPECT_EQ(tokenizer->Encode("aaaaaaa"), (Ids{260, 259, 'a'}));
    EXPECT_EQ(tokenizer->Encode(""), Ids{});
    EXPECT_EQ(tokenizer->vocab_size(), 262);
  }
}

TEST(Pipeline, TokenizersDoNotShareRememberedWords) {
  const auto merging = ByteLevel(), plain = ByteLevel(R"({"model": {"merges": []}})"),
             whole = ByteLevel(R"({"model": {"merges": [], "ignore_merges": true}})");
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(merging->Encode("he hen"), (Ids{256, ' ', 256, 'n'}));
    EXPECT_EQ(plain->Encode("he"), (Ids{'h', 'e'}));
    EXPECT_EQ(whole->Encode("he hen"), (Ids{256, ' ', 'h', 'e', 'n'}));
  }
}

TEST(Pipeline, AnyTextRoundTripsOnSeveralThreads) {
  const auto tokenizer = ByteLevel();
  const auto round_trip = [&] {
    for (const std::string& text : AwkwardTexts(300)) {
      EXPECT_EQ(tokenizer->Decode(tokenizer->Encode(text)), text);
    }
  };
  auto other = std::async(std::launch::async, round_trip);
  round_trip();
  other.get();
}

TEST(Pipeline, ReplacesWhatIsNotUtf8) {
  const auto tokenizer = ByteLevel();
  EXPECT_EQ(tokenizer->Encode("z\xff"), tokenizer->Encode("z\ufffd"));
  EXPECT_EQ(tokenizer->Decode(Ids{0xf0, 0x9f, 0x98, 'z', 0x80, 0xed, 0xa0, 0xe6, 0x98}),
            "\ufffdz\ufffd\ufffd\ufffd\ufffd");
  EXPECT_EQ(tokenizer->Decode(Ids{261, 'z', 262, -1}), "z");
}

// Any step that took quadratic time would not finish.
TEST(Pipeline, TakesVeryLongWords) {
  const auto tokenizer = ByteLevel(R"({"normalizer": {"type": "NFC"}})");
  constexpr size_t kSize = 1 << 20;
  EXPECT_TRUE(tokenizer->Encode(std::string(kSize, 'a')) == Ids(kSize / 4, 260));
  EXPECT_TRUE(tokenizer->Encode(std::string(kSize, ' ')) == Ids(kSize, ' '));
  std::string mixed = "x", below, above;
  while (mixed.size() < kSize) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  EXPECT_TRUE(tokenizer->Encode(mixed) == tokenizer->Encode("x" + below + above));
  EXPECT_TRUE(ByteLevel(SplitOn("(?:a|b)+"))->Encode(std::string(1 << 16, 'a')) ==
              Ids(1 << 14, 260));
}

TEST(Pipeline, NormalizesUnicode) {
  EXPECT_EQ(Normalize("ae\u0301 가\u11a7 가\u11a8", {.composed = true}), "aé 가\u11a7 각");
  EXPECT_EQ(Normalize("ﬁé", {.composed = false, .compatible = true}), "fie\u0301");
  EXPECT_EQ(Lowercase("AİΣ"), "ai\u0307σ");
}

TEST(Pipeline, HonoursTheFlagsOfAddedTokens) {
  const auto tokenizer = ByteLevel(R"({"normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"id": 262, "content": "<l>", "lstrip": true}, {"id": 263, "content": "<l>>", "rstrip": true},
      {"id": 264, "content": "ox", "single_word": true},
      {"id": 265, "content": "<N>", "normalized": false}]})");
  EXPECT_EQ(tokenizer->Encode("z \n<L> z"), (Ids{'z', 262, ' ', 'z'}));
  EXPECT_EQ(tokenizer->Encode("z <l>> \nz"), (Ids{'z', ' ', 263, 'z'}));
  EXPECT_EQ(tokenizer->Encode("ox,box"), (Ids{264, ',', 'b', 'o', 'x'}));
  EXPECT_EQ(tokenizer->Encode("<N><n>"), (Ids{265, '<', 'n', '>'}));
  EXPECT_EQ(tokenizer->Decode(Ids{264, 265}), "ox<N>");
}

TEST(Pipeline, FindsSpecialTokensInTextUnlessToldNotTo) {
  const auto finding = ByteLevel(),
             splitting = ByteLevel("{}", R"({"split_special_tokens": true})");
  EXPECT_EQ(finding->Encode("z<|endoftext|>"), (Ids{'z', 261}));
  EXPECT_EQ(splitting->Decode(splitting->Encode("z<|endoftext|>")), "z<|endoftext|>");
  EXPECT_NE(finding->fingerprint(), splitting->fingerprint());
}

TEST(Pipeline, AppliesATemplateOnlyWhenAsked) {
  const auto tokenizer = ByteLevel(R"({"post_processor": {"type": "Sequence", "processors": [
      {"type": "ByteLevel"},
      {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [261, 1]}, "e": {"ids": [2]}},
       "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}},
                  {"SpecialToken": {"id": "e"}}]}]}})");
  EXPECT_EQ(tokenizer->Encode("z"), Ids{'z'});
  EXPECT_EQ(tokenizer->EncodeWithSpecialTokens("z"), (Ids{261, 1, 'z', 2}));
  EXPECT_EQ(ByteLevel("{}", R"({"add_bos_token": true})")->EncodeWithSpecialTokens("z"), Ids{'z'});
}

TEST(Pipeline, LlamasClassLetsTheConfigAddAStartToken) {
  const auto tokenizer =
      ByteLevel("{}", R"({"add_bos_token": true, "tokenizer_class": "LlamaTokenizerFast"})");
  EXPECT_EQ(tokenizer->EncodeWithSpecialTokens("z"), (Ids{261, 'z'}));
}

TEST(Pipeline, TheFingerprintShowsOnlyWhatChangesIds) {
  const uint64_t usual = ByteLevel()->fingerprint();
  EXPECT_EQ(ByteLevel("{}", R"({"chat_template": "x", "padding_side": "left", "model_max_length": 9,
      "add_bos_token": true, "tokenizer_class": "LlamaTokenizerFast"})")
                ->fingerprint(),
            usual);
  EXPECT_EQ(ByteLevel(R"({"version": "1.0", "decoder": null, "truncation": {"max_length": 3},
      "pre_tokenizer": {"use_regex": true, "trim_offsets": false},
      "model": {"fuse_unk": false, "end_of_word_suffix": "",
                "merges": [["h", "e"], ["Ġ", "t"], ["Ġt", "he"], ["a", "a"], ["aa", "aa"]]}})")
                ->fingerprint(),
            usual);
  for (const char* change :
       {R"({"pre_tokenizer": {"use_regex": false}})", R"({"normalizer": {"type": "NFC"}})",
        R"({"model": {"ignore_merges": true}})", R"({"model": {"vocab": {"he": 257, "Ġt": 256}}})",
        R"({"model": {"merges": ["Ġ t", "h e", "Ġt he", "a a", "aa aa"]}})"}) {
    EXPECT_NE(ByteLevel(change)->fingerprint(), usual) << change;
  }
}

TEST(Pipeline, MetaspacePrependsByItsScheme) {
  const auto with_scheme = [](const char* scheme) {
    nlohmann::json document = nlohmann::json::parse(R"({
        "added_tokens": [{"id": 4, "content": "<s>", "special": true}],
        "model": {"type": "BPE", "vocab": {"?": 0, "▁": 1, "a": 2, "▁a": 3}, "merges": ["▁ a"],
                  "unk_token": "?", "fuse_unk": true}})");
    document["pre_tokenizer"] = document["decoder"] = {
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}};
    return LoadDocument(document);
  };
  EXPECT_EQ(with_scheme("always")->Encode("a<s>a xy"), (Ids{3, 4, 3, 1, 0}));
  EXPECT_EQ(with_scheme("first")->Encode("a<s>a"), (Ids{3, 4, 2}));
  EXPECT_EQ(with_scheme("never")->Encode("a a"), (Ids{2, 3}));
  EXPECT_EQ(with_scheme("first")->Decode(Ids{4, 3, 3}), "a a");
  EXPECT_EQ(with_scheme("never")->Decode(Ids{3, 3}), " a a");
}

TEST(Pipeline, RefusesWhatItCannotFollowByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})",
       R"(normalizer.normalizers.0.type is "Nmt")"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts"},
      {R"({"pre_tokenizer": {"novel": 1}})", "pre_tokenizer.novel is an unknown option"},
      {R"({"pre_tokenizer": {"use_regex": 1}})", "use_regex must be true or false"},
      {R"({"post_processor": {"type": "Novel"}})", "Novel"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {R"({"novel": {}})", "novel is an unknown option"},
      {R"({"model": null})", "model is missing"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", 0]]}})", "unigram"},
      {R"({"model": {"type": null, "vocab": [["a", 0]]}})", "name its SentencePiece file"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"unk_token": "<unk>"}})", "model.unk_token needs '<unk>'"},
      {R"({"model": {"vocab": {"x": -1}}})", "model.vocab.x"},
      {R"({"model": {"vocab": {"x": 4000000000}}})", "model.vocab.x"},
      {R"({"model": {"merges": ["h e", "x y"]}})", "model.merges.1 needs 'xy'"},
      {R"({"model": {"merges": [["h"]]}})", "model.merges.0 must be two tokens"},
      {R"({"added_tokens": [{"id": 300, "content": "<x>"}]})", "'<x>' the id 300"},
      {R"({"post_processor": {"type": "BertProcessing", "cls": ["a", 1], "sep": ["b", 262]}})",
       "sep.1 is past the vocabulary"},
      {SplitOn("(a"), "pattern.Regex"},
      {SplitOn(R"(\h+)"), R"(`\h`)"},
      {SplitOn("a{1,3}+"), "`}+`"},
      {SplitOn("[a-z&&[^b]]"), "`&&`"}};
  for (const auto& refusal : cases) {
    EXPECT_THAT([&] { ByteLevel(refusal.first); }, IsRejected("tokenizer.json", refusal.second));
  }
}

}  // namespace
}  // namespace starmoe
