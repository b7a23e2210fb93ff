#include "data/text/documents.h"

#include <archive.h>
#include <archive_entry.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "data/text/inputs.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<std::string> Documents(std::string_view name, std::string_view content) {
  const ScratchFolder folder;
  DocumentReader reader({folder.Write(name, content)});
  std::vector<std::string> documents;
  std::string text;
  while (const auto fragment = reader.Next()) {
    text += fragment->text;
    if (fragment->ends_document) documents.push_back(std::exchange(text, ""));
  }
  return documents;
}

std::string Compress(const char* filter, std::string_view content) {
  std::string bytes(content.size() + 1000, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_add_filter_by_name(writer, filter);
  archive_write_set_format_raw(writer);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  archive_entry* entry = archive_entry_new();
  archive_entry_set_filetype(entry, AE_IFREG);
  archive_write_header(writer, entry);
  archive_write_data(writer, content.data(), content.size());
  archive_entry_free(entry);
  archive_write_free(writer);
  return bytes.substr(0, used);
}

TEST(Documents, JsonLinesAsUsersSaveThem) {
  EXPECT_THAT(Documents("a.JSONL",
                        "\xef\xbb\xbf{\"text\": \"a\\r\\nb\"}\r\n\r\n \t\n"
                        "{\"id\": [1], \"text\": \"\"}\n{\"text\": \"\\u00e9\"}"),
              ElementsAre("a\r\nb", "", "é"));
  EXPECT_THAT(Documents("a.json", ""), IsEmpty());
  EXPECT_THAT(Documents("a.ndjson", R"({"text": "a"})"), ElementsAre("a"));
}

TEST(Documents, BadJsonNamesFileAndLine) {
  const auto read = [](const std::string& line) {
    return [line] { Documents("a.jsonl", "{\"text\": \"\"}\n\n" + line); };
  };
  EXPECT_THAT(read(R"({"text": "cut)"), IsRejected("a.jsonl:3:", "column 14"));
  EXPECT_THAT(read(R"({"text": 1})"), IsRejected("a.jsonl:3:", "found number"));
  EXPECT_THAT(read("[1]"), IsRejected("a.jsonl:3:", "expected a JSON object"));
  EXPECT_THAT(read("{\"text\": \"\"}\0{"s), IsRejected("a.jsonl:3:", "NUL"));
}

TEST(Documents, KeepOrderAndLineNumbersOverManyChunks) {
  std::string lines;
  std::vector<std::string> expected;
  for (int i = 0; i < 5000; ++i) {
    expected.push_back(std::to_string(i) + std::string(i % 700, 'x'));
    lines += R"({"text": ")" + expected.back() + "\"}\n\n";
  }
  EXPECT_TRUE(Documents("a.jsonl", lines) == expected);
  EXPECT_THAT([&] { Documents("a.jsonl", lines + "{,}\n" + lines); }, IsRejected("a.jsonl:10001:"));
}

TEST(Documents, UnusualBytesAreFoundAtAnyPlaceInAscii) {
  for (size_t place = 0; place < 24; ++place) {
    const std::string before(place, 'a'), after(24, '~');
    const auto read = [&](std::string middle) {
      return Documents("a.txt", middle.insert(0, before) + after).at(0).substr(place);
    };
    EXPECT_EQ(read("\r\n\x01\x0e\x7f\t\r"), "\n\x01\x0e\x7f\t\r" + after);
    EXPECT_THAT([&] { read("\nb\x80"); }, IsRejected("a.txt:2:", "0x80"));
    EXPECT_THAT([&] { read("\0"s); }, IsRejected("a.txt:1:", "NUL"));
  }
}

TEST(Documents, AnyOtherFileIsOneDocument) {
  EXPECT_THAT(Documents("notes", "\xef\xbb\xbf{}\r\n\r\nb\rc\r"), ElementsAre("{}\n\nb\rc\r"));
  EXPECT_THAT(Documents("a.txt", "\xef\xbb\xbf"), ElementsAre(""));
  EXPECT_THAT(Documents("a.txt", ""), ElementsAre(""));
}

TEST(Documents, CharactersAndLineEndsMaySpanBlocks) {
  // Eleven bytes a line, so that block ends fall at every place in one.
  std::string saved, clean;
  for (int i = 0; i < 70'000; ++i) {
    saved += "😀星é\r\n";
    clean += "😀星é\n";
  }
  EXPECT_TRUE(Documents("a.txt", saved).at(0) == clean);
  EXPECT_THAT([&] { Documents("a.txt", saved + "\xff"); }, IsRejected("a.txt:70001:"));
}

TEST(Documents, RefusesWhatIsNotUtf8) {
  for (const std::string& bad : {"caf\xe9 x"s, "\xc0\xaf"s, "\xe0\x9f\xbf"s, "\xed\xa0\x80"s,
                                 "\xf4\x90\x80\x80"s, "\xf0\x9f\x98"s, "\xe6\x98x"s, "a\0b\0"s}) {
    EXPECT_THAT([&] { Documents("a.txt", "fine\n" + bad); }, IsRejected("a.txt:2:", "UTF-8"));
  }
}

TEST(Documents, ReadsCompressedFilesOfSeveralParts) {
  for (const auto& [filter, name] : {std::pair{"gzip", "a.jsonl.GZ"},
                                     {"zstd", "a.jsonl.zst"},
                                     {"xz", "a.json.xz"},
                                     {"bzip2", "a.jsonl.bz2"}}) {
    const std::string parts =
        Compress(filter, "{\"text\": \"a\"}\n{\"te") + Compress(filter, "xt\": \"b\"}\n");
    EXPECT_THAT(Documents(name, parts), ElementsAre("a", "b")) << filter;
  }
}

TEST(Documents, RefusesTruncatedFiles) {
  for (const char* filter : {"gzip", "zstd", "xz", "bzip2"}) {
    for (const size_t size : {500, 300'000}) {
      const std::string whole = Compress(filter, MadeUpText(size));
      for (const size_t kept : {size_t{20}, whole.size() / 2, whole.size() - 1}) {
        EXPECT_THAT([&] { Documents("cut.txt", whole.substr(0, kept)); }, IsRejected("cut.txt"))
            << filter << " " << kept << " of " << whole.size();
      }
    }
  }
}

TEST(Inputs, ExpandInOrderAndCountAPairOnce) {
  const ScratchFolder folder;
  for (const char* name : {"b.txt", "a.txt", "C.txt", "[a].md", "p.1.bin", "p.1.idx", "p.1/x"}) {
    folder.Write(name, "");
  }
  const auto find = [&](std::vector<std::string> patterns) {
    for (std::string& pattern : patterns) pattern = folder / pattern;
    std::vector<std::string> names;
    for (const Input& input : FindInputs(patterns)) names.push_back(input.path.filename());
    return names;
  };
  EXPECT_THAT(find({"[a].md", "*.txt"}), ElementsAre("[a].md", "C.txt", "a.txt", "b.txt"));
  for (const char* pattern : {"p.1", "p.1.bin", "p.1.idx", "p.1.*", "*.idx", "p.?"}) {
    EXPECT_THAT(find({pattern}), ElementsAre("p.1.bin")) << pattern;
  }
  EXPECT_THAT(find({"p.1.idx", "p.1.bin"}), ElementsAre("p.1.bin"));
  EXPECT_THAT(find({"p.1", "p.1"}), ElementsAre("p.1.bin", "p.1.bin"));
  EXPECT_THAT([&] { find({"a.txt", "*.gz"}); }, IsRejected("*.gz"));
  EXPECT_THAT([&] { find({"p.1/"}); }, IsRejected("folder"));
  EXPECT_FALSE(NeedsTokenizer(FindInputs({folder / "p.1"})));
  EXPECT_TRUE(NeedsTokenizer(FindInputs({folder / "p.1", folder / "a.txt"})));
}

}  // namespace
}  // namespace starmoe
