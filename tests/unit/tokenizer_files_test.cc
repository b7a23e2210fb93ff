// Reading, saving and exporting each format of tokenizer.

#include <gmock/gmock.h>

#include "data/tokenizers/sentencepiece_translation.h"
#include "tests/support/files.h"
#include "tests/support/text.h"
#include "tests/support/tokenizers.h"

namespace starmoe {
namespace {

using Ids = std::vector<int32_t>;
using testing::HasSubstr;

constexpr const char* kMerges = "#version: 0.2\nh e\nĠ t\nĠt he\n";
constexpr const char* kWords = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nun\n##able\n##a\ncafe\n.\n星\n";

void WriteGpt2(const ScratchFolder& folder, std::string_view merges = kMerges,
               const std::string& prefix = "") {
  folder.Write(prefix + "vocab.json", ByteLevelDocument()["model"]["vocab"].dump());
  folder.Write(prefix + "merges.txt", merges);
}

void ExpectSameIds(const Tokenizer& left, const Tokenizer& right) {
  EXPECT_EQ(left.vocab_size(), right.vocab_size());
  EXPECT_EQ(left.start_of_text(), right.start_of_text());
  EXPECT_EQ(left.end_of_text(), right.end_of_text());
  for (const std::string& text : AwkwardTexts(200)) {
    const Ids ids = left.EncodeWithSpecialTokens(text);
    ASSERT_EQ(ids, right.EncodeWithSpecialTokens(text)) << text;
    ASSERT_EQ(left.Decode(ids), right.Decode(ids));
  }
}

// Returns the config that was saved.
std::string ExpectSurvivesSaving(const Tokenizer& tokenizer) {
  std::string config;
  for (const auto write : {&Tokenizer::Export, &Tokenizer::Save}) {
    const ScratchFolder folder;
    (tokenizer.*write)(folder.path());
    for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
      EXPECT_THAT(TokenizerFileNames(), testing::Contains(file.path().filename().string()));
      if (file.path().filename() == "tokenizer_config.json") config = ReadFile(file);
    }
    const auto loaded = LoadTokenizer(folder.path());
    EXPECT_EQ(loaded->fingerprint(), tokenizer.fingerprint());
    ExpectSameIds(*loaded, tokenizer);
  }
  return config;
}

TEST(TokenizerFiles, ReadsGpt2ByFolderOrEitherFile) {
  const ScratchFolder folder;
  WriteGpt2(folder);
  WriteGpt2(folder, "\ufeff#version: 0.2\r\nh e\r\nĠ t\r\nĠt he", "windows-");
  EXPECT_TRUE(HasTokenizer(folder.path()));
  const auto tokenizer = LoadTokenizer(folder.path());
  EXPECT_EQ(tokenizer->EncodeWithSpecialTokens("he the<|endoftext|>"), (Ids{256, 258, 261}));
  EXPECT_EQ(tokenizer->start_of_text(), 261);
  EXPECT_EQ(tokenizer->end_of_text(), 261);
  for (const char* file : {"vocab.json", "merges.txt", "windows-vocab.json"}) {
    EXPECT_EQ(LoadTokenizer(folder / file)->fingerprint(), tokenizer->fingerprint()) << file;
  }
  ExpectSurvivesSaving(*tokenizer);
}

TEST(TokenizerFiles, FollowsTheSettingsBesideGpt2) {
  const ScratchFolder folder;
  WriteGpt2(folder);
  folder.Write("tokenizer_config.json", R"({"add_prefix_space": true, "add_bos_token": true})");
  folder.Write("special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})");
  folder.Write("added_tokens.json", R"({"<new>": 262, "<end>": 263})");
  folder.Write("chat_template.jinja", "{{ messages }}");
  const auto tokenizer = LoadTokenizer(folder.path());
  EXPECT_EQ(tokenizer->EncodeWithSpecialTokens("the<new><end>"), (Ids{261, 258, 262, 263}));
  EXPECT_EQ(tokenizer->end_of_text(), 263);
  EXPECT_EQ(tokenizer->Decode(Ids{262, 263}), "<new>");
  EXPECT_THAT(ExpectSurvivesSaving(*tokenizer), HasSubstr("{{ messages }}"));
}

TEST(TokenizerFiles, TheConfigNamesTheEnds) {
  const auto usual = LoadDocument(ByteLevelDocument());
  const auto named =
      LoadDocument(ByteLevelDocument(), "{}", R"({"bos_token": null, "eos_token": "<end>"})");
  EXPECT_EQ(usual->end_of_text(), 261);
  EXPECT_LT(named->start_of_text(), 0);
  EXPECT_EQ(named->end_of_text(), 262);
  EXPECT_NE(named->fingerprint(), usual->fingerprint());
  ExpectSurvivesSaving(*named);
  EXPECT_LT(LoadDocument(ByteLevelDocument(), R"({"added_tokens": []})")->end_of_text(), 0);
}

TEST(TokenizerFiles, ReadsBert) {
  const ScratchFolder folder;
  folder.Write("vocab.txt", kWords);
  const auto tokenizer = LoadTokenizer(folder.path());
  const Ids ids = tokenizer->EncodeWithSpecialTokens("UNable\tCafé.星unablex");
  EXPECT_EQ(ids, (Ids{2, 4, 5, 7, 8, 9, 1, 3}));
  EXPECT_EQ(tokenizer->Decode(ids), "unable cafe. 星");
  EXPECT_EQ(tokenizer->Encode("un" + std::string(98, 'a')).size(), 99U);
  EXPECT_EQ(tokenizer->Encode("un" + std::string(99, 'a')), Ids{1});
  EXPECT_LT(tokenizer->start_of_text(), 0);
  EXPECT_EQ(tokenizer->end_of_text(), 3);
  ExpectSurvivesSaving(*tokenizer);
  const Path windows = folder.Write(
      "windows.txt",
      "\ufeff[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\nun\r\n##able\r\n##a\r\ncafe\r\n.\r\n星");
  EXPECT_EQ(LoadTokenizer(windows)->fingerprint(), tokenizer->fingerprint());
}

TEST(TokenizerFiles, BertIsCasedByItsConfigOrElseItsVocabulary) {
  const ScratchFolder folder;
  folder.Write("vocab.txt", kWords + std::string("Un\n"));
  EXPECT_EQ(LoadTokenizer(folder.path())->Encode("Un café"), (Ids{10, 1}));
  folder.Write("tokenizer_config.json", R"({"do_lower_case": true})");
  EXPECT_EQ(LoadTokenizer(folder / "vocab.txt")->Encode("Un café"), (Ids{4, 7}));
}

TEST(TokenizerFiles, SentencePieceFollowsTheConfigOfItsFolder) {
  const ScratchFolder folder;
  SmallTokenizer().Save(folder.path());
  folder.Write("tokenizer_config.json", R"({"add_bos_token": true, "chat_template": "{{ x }}"})");
  const auto tokenizer = LoadTokenizer(folder.path());
  EXPECT_EQ(tokenizer->EncodeWithSpecialTokens(""), Ids{tokenizer->start_of_text()});
  EXPECT_EQ(tokenizer->fingerprint(), SmallTokenizer().fingerprint());
  EXPECT_EQ(LoadTokenizer(folder / "tokenizer.model")->EncodeWithSpecialTokens(""), Ids{});
  EXPECT_THAT(ExpectSurvivesSaving(*tokenizer), HasSubstr("{{ x }}"));
  folder.Write("tokenizer_config.json", R"({"eos_token": "<s>"})");
  EXPECT_EQ(LoadTokenizer(folder.path())->end_of_text(), 1);
  EXPECT_NE(LoadTokenizer(folder.path())->fingerprint(), SmallTokenizer().fingerprint());
}

// Later fields of a protocol buffer overrule earlier ones. These set remove_extra_whitespaces.
constexpr const char* kTrimsSpaces = "\x1a\x02\x20\x01";

TEST(TokenizerFiles, SentencePieceTakesAddedTokens) {
  for (const char* change : {"", kTrimsSpaces}) {
    const ScratchFolder folder;
    SmallTokenizer().Save(folder.path());
    folder.Write("tokenizer.model", ReadFile(folder / "tokenizer.model") + change);
    folder.Write("added_tokens.json", R"({"<new>": 400, "<end>": 401})");
    folder.Write("tokenizer_config.json",
                 R"({"eos_token": "<end>", "tokenizer_class": "LlamaTokenizer"})");
    const auto tokenizer = LoadTokenizer(folder.path());
    EXPECT_EQ(tokenizer->vocab_size(), 402);
    EXPECT_EQ(tokenizer->end_of_text(), 401);
    EXPECT_EQ(tokenizer->Encode("a gate"), SmallTokenizer().Encode("a gate"));
    EXPECT_EQ(tokenizer->EncodeWithSpecialTokens("<new></s><end>"), (Ids{1, 400, 2, 401}));
    EXPECT_EQ(tokenizer->Decode(tokenizer->Encode("a<new>b<end>")), "a<new>b");
    EXPECT_NE(tokenizer->fingerprint(), SmallTokenizer().fingerprint());
    ExpectSurvivesSaving(*tokenizer);
    folder.Write("added_tokens.json", R"({"<new>": 405})");
    EXPECT_THAT([&] { LoadTokenizer(folder.path()); }, IsRejected("<new>", "405"));
  }
}

TEST(TokenizerFiles, AChatTemplateHasItsSpecialTokensFoundUnlessARunTookThemForText) {
  for (const char* change : {"", kTrimsSpaces}) {
    const ScratchFolder folder, run;
    SmallTokenizer().Save(folder.path());
    folder.Write("tokenizer.model", ReadFile(folder / "tokenizer.model") + change);
    folder.Write("chat_template.jinja", "{{ eos_token }}");
    run.Write("recipe.yaml", "");
    LoadTokenizer(folder.path())->Save(run.path());
    EXPECT_EQ(LoadTokenizer(run.path())->Encode("</s>"), Ids{2});
    folder.Write("recipe.yaml", "");
    EXPECT_EQ(LoadTokenizer(folder.path())->Encode("</s>"), SmallTokenizer().Encode("</s>"));
  }
}

TEST(TokenizerFiles, AGitLfsPointerIsNamedAsOne) {
  for (const char* file : {"tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt",
                           "vocab.txt", "tokenizer_config.json"}) {
    const ScratchFolder folder;
    if (file != std::string("vocab.txt")) WriteGpt2(folder);
    folder.Write(file, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
    EXPECT_THAT([&] { LoadTokenizer(folder.path()); }, IsRejected(file, "Git LFS pointer"));
  }
}

// tests/parity holds the ids to those of the sentencepiece package.
void ExpectTranslates(const Tokenizer& tokenizer) {
  const ScratchFolder folder;
  tokenizer.Export(folder.path());
  const auto translation = LoadTokenizer(folder / "tokenizer.json");
  EXPECT_NE(translation->fingerprint(), tokenizer.fingerprint());
  ExpectSameIds(*translation, tokenizer);
  const std::string prose = MadeUpText(50'000, 3);
  EXPECT_TRUE(translation->Encode(prose) == tokenizer.Encode(prose));
  // Once it is edited, the translation is what the folder means.
  folder.Write("tokenizer.json", ReadFile(folder / "tokenizer.json") + "\n");
  EXPECT_EQ(LoadTokenizer(folder.path())->fingerprint(), translation->fingerprint());
}

TEST(TokenizerFiles, ExportTranslatesOurSentencePiece) {
  ExpectTranslates(SmallTokenizer());
  ExpectSurvivesSaving(SmallTokenizer());
}

TEST(TokenizerFiles, TheTranslationAgreesWithTheLibrary) {
  const ScratchFolder folder;
  SmallTokenizer().Save(folder.path());
  const auto fast = FastEncoderFor(ReadFile(folder / "tokenizer.model"));
  ASSERT_NE(fast, nullptr);
  // A byte that is not UTF-8 sends the text to the library, which reads it as U+FFFD.
  for (const std::string& text : AwkwardTexts(200)) {
    ASSERT_EQ(fast->Encode(text + "\ufffd"), SmallTokenizer().Encode(text + "\xff")) << text;
  }
}

TEST(TokenizerFiles, ExportTranslatesLlama2) {
  const auto folder = RealData("tokenizers/llama2");
  if (!folder) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  ExpectTranslates(*LoadTokenizer(*folder));
}

TEST(TokenizerFiles, SavingReplacesATokenizerOfAnotherKind) {
  const ScratchFolder folder;
  const auto pipeline = LoadDocument(ByteLevelDocument());
  folder.Write("special_tokens_map.json", R"({"pad_token": "<stale>"})");
  for (const Tokenizer* tokenizer :
       {&std::as_const(*pipeline), &SmallTokenizer(), &std::as_const(*pipeline)}) {
    tokenizer->Save(folder.path());
    EXPECT_EQ(LoadTokenizer(folder.path())->fingerprint(), tokenizer->fingerprint());
  }
}

TEST(TokenizerFiles, RefusesDamageByFileAndPlace) {
  struct Damage {
    std::string file, content, complaint;
  };
  const std::string deep = "{\"a\":" + std::string(100'000, '[') + std::string(100'000, ']') + "}";
  const std::vector<Damage> cases = {
      {"merges.txt", "h e\nthe\n", "merges.txt:2"},
      {"merges.txt", "h e\nĠ t\nx y\n", "merges.txt:3: 'xy'"},
      {"merges.txt", "h e\n\xc4", "merges.txt:2: not UTF-8"},
      {"merges.txt", "", "no merges"},
      {"vocab.json", R"({"a": 0, "b)", "not JSON"},
      {"vocab.json", R"({"a": "0"})", "a must be an integer"},
      {"vocab.json", "[]", "not a JSON object"},
      {"vocab.txt", "some\nwords\n", "[UNK]"},
      {"tokenizer.json", "", "not JSON"},
      {"tokenizer.json", deep, "nested deeper than 64"},
      {"tokenizer.json", R"({"model": {}})", "model.vocab"},
      {"tokenizer.model", "version https://git-lfs", "not a SentencePiece model"},
      {"tokenizer_config.json", R"({"tokenizer_class": "Qwen2Tokenizer"})", "Qwen2Tokenizer"},
      {"tokenizer_config.json", R"({"eos_token": 5})", "eos_token"},
      {"tokenizer_config.json", R"({"added_tokens_decoder": {"x": "y"}})", "not an id"},
      {"special_tokens_map.json", R"({"eos_token": {}})", "eos_token.content is missing"},
      {"added_tokens.json", R"({"<x>": null})", "<x> must be an integer"}};
  for (const Damage& damage : cases) {
    const ScratchFolder folder;
    if (damage.file != "vocab.txt") WriteGpt2(folder);
    folder.Write(damage.file, damage.content);
    EXPECT_THAT([&] { LoadTokenizer(folder.path()); }, IsRejected(damage.file, damage.complaint));
  }
  const ScratchFolder folder;
  EXPECT_THAT([&] { LoadTokenizer(folder.Write("vocab.json", R"({"a": 0})")); },
              IsRejected("merges.txt"));
}

}  // namespace
}  // namespace starmoe
