// Records are read as records, whatever their file is called.

#include "data/tables/file_format.h"

#include <gtest/gtest.h>

#include "data/text/corpus.h"
#include "data/text/documents.h"
#include "data/text/megatron.h"
#include "data/text/prepare.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

class Formats : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  Texts Read(const std::string& name, std::string_view content, const TextOptions& options = {},
             const std::string& prefix = "") {
    DocumentReader reader(FindInputs({prefix + folder.Write(name, content).string()}), options);
    Texts documents;
    for (std::string text; const auto fragment = reader.Next();) {
      text += fragment->text;
      if (fragment->ends_document) documents.push_back(std::exchange(text, ""));
    }
    skipped = reader.skipped_rows()[0];
    return documents;
  }

  ScratchFolder folder;
  int64_t skipped = 0;
};

TEST_F(Formats, RecordsAreFoundUnderAnyName) {
  const Texts expected = {"a, \"b\" }", "c\nd"};
  for (const char* content : {
           "{\"text\": \"a, \\\"b\\\" }\"}\n{\"id\": [1], \"text\": \"c\\nd\"}\n",
           "[{\"text\": \"a, \\\"b\\\" }\"},{\"text\": \"c\\nd\"}]",
           "\ufeff[\r\n {\r\n  \"Text\": \"a, \\\"b\\\" }\"\r\n },{\"text\": \"c\\nd\"}]\r\n",
           "{\n  \"text\": \"a, \\\"b\\\" }\"\n}\n{\n  \"text\": \"c\\nd\"\n}\n",
           "id,text\n1,\"a, \"\"b\"\" }\"\n2,\"c\nd\"\n",
           ",TEXT\r\n0,\"a, \"\"b\"\" }\"\r\n\r\n1,\"c\r\nd\"\r\n",
           "text;my note\n\"a, \"\"b\"\" }\";x\n\"c\nd\";y",
           "id\ttext\n1\t\"a, \"\"b\"\" }\"\n2\t\"c\nd\"\n",
       }) {
    for (const char* name : {"a.jsonl-00000-of-00004", "a.jl", "xaa", "a.txt", "a.csv"}) {
      EXPECT_EQ(Read(name, content), expected) << name << ": " << content;
    }
  }
  EXPECT_EQ(Read("a.csv", "Text\n\nid,text\n1,a\nid,text\n2,b\n"), Texts({"a", "b"}));
  EXPECT_EQ(Read("a.txt", "id, text\n1,a\n"), Texts{"a"});
  EXPECT_EQ(Read("a.tsv", "text\nimages, text, sound\n"), Texts{"images, text, sound"});
}

TEST_F(Formats, RecordsThatCannotBeReadAreRefusedAndNotTakenForProse) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"id,body\n1,a\n", "the fields are 'id', 'body'"},
      {"{\"body\": \"a\"}\n", "no 'text' field"},
      {"Row ID\tMy text\n1\ta\n2\tb\n", "the fields are 'Row ID', 'My text'"},
      {"{'text': 'a'}\n", "not JSON"},
      {"[\"a\", \"b\"]", "expected a JSON object"},
      {"[{\"text\": \"a\"},\n", "truncated"},
      {"[{\"text\": \"a\"} {\"text\": \"b\"}]", "expected a comma"},
      {"{\"text\": \"a\"} and more\n", "found 'and"},
      {"of a record\"}\n{\"text\": \"a\"}\n", "part:1"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"}};
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { Read("part", bad.first); }, IsRejected("part", bad.second));
  }
  EXPECT_THAT([&] { Read("a.tsv", "no header\there\n"); }, IsRejected("no 'text' field", "text:"));
  EXPECT_THAT([&] { Read("a.csv.part-ab", "26,a row\n"); }, IsRejected("no 'text' field"));
}

TEST_F(Formats, ProseStaysProse) {
  for (const char* prose :
       {"Well, then; we go.\n", "\tIntroduction\n", "[1] A note\n", "{a}\n", "1,000,000\n",
        "text\nmore text\n", "Images, text, and sound\n", "PAR1 is a receptor\n"}) {
    EXPECT_EQ(Read("a.txt", prose), Texts{prose});
  }
  EXPECT_EQ(Read("a.csv", "id,text\n1,a\n", {}, "text:"), Texts{"id,text\n1,a\n"});
}

TEST_F(Formats, WhatPythonsJsonWritesIsRead) {
  EXPECT_EQ(
      Read("a.jsonl", R"({"a": NaN, "b": [-Infinity,Infinity], "text": "NaN \\ud83d Infinity"})"
                      R"({"text": "\ud83d \ude00\ud83d\ud83d\uDE00\ud7a3\ud83d"})"),
      Texts({"NaN \\ud83d Infinity", "\ufffd \ufffd\ufffd😀\ud7a3\ufffd"}));
}

TEST_F(Formats, RowsWithoutTextAreSkippedAndCounted) {
  EXPECT_EQ(Read("a.jsonl", R"({"id": 1} {"text": null} {"text": "a"} {"text": NaN} {"text": ""})"),
            Texts({"a", ""}));
  EXPECT_EQ(skipped, 3);
  EXPECT_EQ(Read("a.csv", "id,text\n1,\n2,a\n"), Texts{"a"});
  EXPECT_EQ(skipped, 1);
  EXPECT_EQ(PrepareTokens({folder / "a.*"}, SmallTokenizer(), folder / "out", true).skipped_rows,
            4);
}

// Thirteen bytes an item, so that the ends of blocks fall at every place in an escape.
TEST_F(Formats, EscapesAndCharactersMaySpanBlocks) {
  std::string array = "[", utf16 = "\xff\xfe", text;
  for (int i = 0; i < 70'000; ++i) {
    array += R"({"t":"\\\""},)";
    utf16 += std::string_view("a\0\x3d\xd8\x00\xde", 6);
    text += "a😀";
  }
  array.back() = ']';
  EXPECT_TRUE(Read("a.json", array, {.field = "t"}) == Texts(70'000, "\\\""));
  EXPECT_TRUE(Read("a.txt", utf16) == Texts{text});
  EXPECT_THAT([&] { Read("a.txt", utf16 + "\x3d\xd8"); }, IsRejected("a.txt:1", "not UTF-16"));
}

TEST_F(Formats, AMarkOrTheKeyGivesTheEncoding) {
  const TextOptions western = {.encoding = "cp1252"};
  EXPECT_EQ(Read("a.csv", "text\ncaf\xe9 \x80\n", western), Texts{"café €"});
  for (const size_t ascii : {0, 65'535, 200'000}) {
    const std::string start(ascii, 'a');
    EXPECT_TRUE(Read("a.txt", start + "é “", western) == Texts{start + "é “"}) << ascii;
    EXPECT_TRUE(Read("a.txt", start + "aa\xe9", western) == Texts{start + "aaé"}) << ascii;
  }
  EXPECT_EQ(Read("a.csv", "\ufefftext\ncafé\n", western), Texts{"café"});
  EXPECT_EQ(Read("a.txt", std::string_view("\xfe\xff\0\xe9\0\r\0\n", 8), western), Texts{"é\n"});
  EXPECT_THAT([&] { Read("a.csv", "text\ncaf\xe9\n"); }, IsRejected("a.csv:2", "data.encoding"));
  EXPECT_THAT([&] { Read("a.txt", "a\n\x81", western); }, IsRejected("a.txt:2", "not cp1252"));
  EXPECT_THAT([&] { Read("a.txt", "\xe9", {.encoding = "runes"}); }, IsRejected("'runes'"));
}

TEST_F(Formats, AShardMayBeReplacedWhileInUseButNotWrittenTo) {
  const std::string prefix = WriteTokens(folder / "p", {std::vector<int32_t>(9000, 7)});
  const Corpus replaced(FindInputs({prefix}), nullptr, "");
  WriteTokens(prefix, {std::vector<int32_t>(9000, 8)});
  EXPECT_EQ(AllTokens(replaced).back(), 7);
  const Corpus cut(FindInputs({prefix}), nullptr, "");
  std::filesystem::resize_file(prefix + ".bin", 0);
  EXPECT_THAT([&] { AllTokens(cut); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("p.bin was written to")));
  folder.Write("p.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT([&] { Corpus(FindInputs({prefix}), nullptr, ""); },
              IsRejected("p.bin is a Git LFS pointer"));
}

}  // namespace
}  // namespace starmoe
