#include "data/text/corpus.h"

#include <gtest/gtest.h>
#include <omp.h>

#include <filesystem>
#include <future>
#include <string>
#include <vector>

#include "data/core/file_system.h"
#include "data/text/prepare.h"
#include "data/text/spread_sample.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<int32_t> Stream(const std::vector<std::string>& documents,
                            const Tokenizer& tokenizer = SmallTokenizer()) {
  std::vector<int32_t> stream;
  for (const std::string& document : documents) {
    for (const int32_t token : tokenizer.Encode(document)) stream.push_back(token);
    stream.push_back(tokenizer.end_of_text());
  }
  return stream;
}

TEST(Prepare, KeepsDocumentsInOrder) {
  const ScratchFolder folder;
  std::vector<std::string> documents;
  std::string lines;
  for (int i = 0; i < 120'000; ++i) {  // More than one batch on two cores.
    documents.push_back(std::to_string(i));
    lines += R"({"text": ")" + documents.back() + "\"}\n";
  }
  documents.emplace_back("the end");
  const PrepareSummary summary =
      PrepareTokens({folder.Write("a.jsonl", lines), folder.Write("b.txt", "the end")},
                    SmallTokenizer(), folder / "new/out", true);
  const std::vector<int32_t> tokens =
      AllTokens(Corpus(FindInputs({folder / "new/out"}), nullptr, {}));
  EXPECT_TRUE(tokens == Stream(documents));
  EXPECT_EQ(summary.documents, 120'001);
  EXPECT_EQ(summary.tokens, std::ssize(tokens));
}

TEST(Prepare, ManyCoresReadFilesSideBySideIntoTheSameOutput) {
  const ScratchFolder folder;
  std::vector<Input> files;
  std::vector<std::vector<int32_t>> documents;
  for (const int count : {0, 900, 10, 0, 300, 300, 1, 2000, 0}) {
    std::string lines;
    for (int i = 0; i < count; ++i) {
      lines += fmt::format(R"({{"text": "{}"}})", documents.size()) + "\n";
      documents.push_back(Stream({std::to_string(documents.size())}));
    }
    files.push_back(folder.Write(fmt::format("{}.jsonl", files.size()), lines));
  }
  const std::string expected = WriteTokens(folder / "expected", documents);
  const int threads = omp_get_max_threads();
  omp_set_num_threads(24);
  const auto summaries = TokenizeFiles(files, SmallTokenizer(), folder / "out", true, {});
  files.insert(files.begin() + 5, folder.Write("bad.jsonl", "{"));
  EXPECT_THAT([&] { TokenizeFiles(files, SmallTokenizer(), folder / "out", true, {}); },
              IsRejected("bad.jsonl:1"));
  omp_set_num_threads(threads);
  EXPECT_TRUE(ReadFile(folder / "out.bin") == ReadFile(expected + ".bin"));
  EXPECT_TRUE(ReadFile(folder / "out.idx") == ReadFile(expected + ".idx"));
  EXPECT_EQ(summaries.at(7).documents, 2000);
  EXPECT_EQ(Glob(folder / "out*").size(), 2U);
}

TEST(Prepare, BadInputLeavesTheOldOutput) {
  const ScratchFolder folder;
  const Path good = folder.Write("a.txt", "a gate"), bad = folder.Write("b.jsonl", "{");
  PrepareTokens({good}, SmallTokenizer(), folder / "out", false);
  EXPECT_THAT([&] { PrepareTokens({good, bad}, SmallTokenizer(), folder / "out", true); },
              IsRejected("b.jsonl:1"));
  EXPECT_THAT([&] { PrepareTokens({folder / "out"}, SmallTokenizer(), folder / "out", true); },
              IsRejected("out.bin holds tokens"));
  EXPECT_EQ(AllTokens(Corpus(FindInputs({folder / "out"}), nullptr, {})),
            SmallTokenizer().Encode("a gate"));
  EXPECT_THAT(Glob(folder / "*.partial"), IsEmpty());
}

class CorpusTest : public testing::Test {
 protected:
  Corpus Open(const std::vector<std::string>& patterns) const {
    return {FindInputs(patterns), &SmallTokenizer(), folder / "cache"};
  }

  // A file of the only cache entry.
  Path Cached(const std::string& name) const {
    const std::vector<Path> entries = Glob(folder / "cache/*");
    EXPECT_EQ(entries.size(), 1U);
    return entries.at(0) / name;
  }

  ScratchFolder folder;
};

TEST_F(CorpusTest, JoinsTextAndTokens) {
  const Corpus corpus = Open({folder.Write("a.txt", "one"), folder.Write("none.jsonl", ""),
                              WriteTokens(folder / "b", {Stream({"two"})}),
                              folder.Write("c.txt", "three"), folder.Write("d.txt", "four")});
  EXPECT_EQ(AllTokens(corpus), Stream({"one", "two", "three", "four"}));
  EXPECT_THAT([&] { Corpus(FindInputs({folder / "a.txt"}), nullptr, {}); },
              IsRejected("a.txt", "tokenizer"));
}

TEST_F(CorpusTest, NamesTheUsersFileForATokenOutsideTheVocabulary) {
  const Corpus corpus = Open({folder.Write("bytes.txt", "!"), folder.Write("words.txt", "!the"),
                              WriteTokens(folder / "shard", {{1, 2, 900}})});
  EXPECT_THAT([&] { corpus.CheckVocabulary(259); }, IsRejected("words.txt", "position 1", "259"));
  EXPECT_THAT([&] { corpus.CheckVocabulary(900); }, IsRejected("shard.bin", "token 900"));
  corpus.CheckVocabulary(901);
  EXPECT_EQ(corpus.LargestToken(), 900);
}

TEST_F(CorpusTest, FingerprintsTokensNotFiles) {
  const uint64_t fingerprint = Open({WriteTokens(folder / "a", {{1, 2, 3}})}).fingerprint();
  EXPECT_EQ(Open({WriteTokens(folder / "b", {{1}}, 70000), WriteTokens(folder / "c", {{2}, {3}})})
                .fingerprint(),
            fingerprint);
  EXPECT_NE(Open({WriteTokens(folder / "a", {{1, 4, 3}})}).fingerprint(), fingerprint);
}

TEST_F(CorpusTest, ReusesTheCacheUntilTextOrTokenizerChanges) {
  const Path file = folder.Write("a.txt", "the gate");
  Open({file});
  const int64_t built = StampOf(Cached("ready/tokens.bin")).status_changed;
  EXPECT_EQ(AllTokens(Open({folder / "./a.txt"})), Stream({"the gate"}));
  EXPECT_EQ(StampOf(Cached("ready/tokens.bin")).status_changed, built);

  const auto other = TrainTokenizer({file}, 300);
  EXPECT_EQ(AllTokens(Corpus(FindInputs({file}), other.get(), folder / "cache")),
            Stream({"the gate"}, *other));

  // The same size and, as after `cp -p`, the same modification time.
  const auto modified = std::filesystem::last_write_time(file);
  for (const int64_t old = StampOf(file).status_changed; StampOf(file).status_changed == old;) {
    std::filesystem::last_write_time(folder.Write("a.txt", "the gaze"), modified);
  }
  EXPECT_EQ(AllTokens(Open({file})), Stream({"the gaze"}));
}

TEST_F(CorpusTest, CachesEachTextFieldApart) {
  const Path file = folder.Write("a.jsonl", R"({"text": "the gate", "body": "an expert"})");
  EXPECT_EQ(AllTokens(Open({file})), Stream({"the gate"}));
  EXPECT_EQ(AllTokens(Corpus(FindInputs({file}), &SmallTokenizer(), folder / "cache", {"body"})),
            Stream({"an expert"}));
}

TEST_F(CorpusTest, RebuildsADamagedEntry) {
  const Path file = folder.Write("a.txt", "the gate");
  Open({file});
  for (const char* name : {"ready/tokens.bin", "ready/tokens.idx", "ready/manifest"}) {
    std::filesystem::remove(Cached(name));
    EXPECT_EQ(AllTokens(Open({file})), Stream({"the gate"}));
    std::filesystem::resize_file(Cached(name), 2);
    EXPECT_EQ(AllTokens(Open({file})), Stream({"the gate"}));
  }
  const Path data = Cached("ready/tokens.bin");
  const auto modified = std::filesystem::last_write_time(data);
  std::string flipped = ReadFile(data);
  flipped[0] ^= 1;
  WriteFileAtomically(data, flipped);
  std::filesystem::last_write_time(data, modified);
  EXPECT_EQ(AllTokens(Open({file})), Stream({"the gate"}));
}

TEST_F(CorpusTest, ClearsUpAfterAKilledProcess) {
  const Path file = folder.Write("a.txt", "the gate");
  Open({file});
  std::filesystem::rename(Cached("ready"), Cached("0.partial"));
  EXPECT_EQ(AllTokens(Open({file})), Stream({"the gate"}));
  EXPECT_THAT(Glob(Cached("*")), ElementsAre(Cached("lock"), Cached("ready")));
}

TEST_F(CorpusTest, SeveralUsersMayFillTheCacheAtOnce) {
  const std::string text = MadeUpText(100'000);
  const Path file = folder.Write("a.txt", text);
  std::vector<std::future<std::vector<int32_t>>> users(4);
  for (auto& user : users)
    user = std::async(std::launch::async, [&] { return AllTokens(Open({file})); });
  for (auto& user : users) EXPECT_TRUE(user.get() == Stream({text}));
}

TEST_F(CorpusTest, TakesThousandsOfFiles) {
  std::vector<std::string> documents;
  for (int i = 1000; i < 4000; ++i) {
    documents.push_back(std::to_string(i));
    folder.Write(documents.back() + ".txt", documents.back());
  }
  EXPECT_TRUE(AllTokens(Open({folder / "*.txt"})) == Stream(documents));
}

TEST(SpreadWindows, CoverASmallStreamAndBothEndsOfALargeOne) {
  constexpr int64_t kBudget = 1 << 18;
  for (const int64_t tokens : {0L, 1L, 65'537L, kBudget, kBudget + 1, 1L << 40}) {
    int64_t end = 0, seen = 0;
    ForEachSpreadWindow(tokens, kBudget, [&](int64_t first, std::span<int32_t> window) {
      EXPECT_TRUE(first <= end || (tokens > kBudget && seen > 0));
      end = first + std::ssize(window);
      seen += std::ssize(window);
    });
    EXPECT_EQ(end, tokens);
    EXPECT_LE(seen, kBudget);
  }
}

}  // namespace
}  // namespace starmoe
