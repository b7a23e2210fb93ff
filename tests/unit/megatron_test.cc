#include "data/text/megatron.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "data/text/corpus.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

// An index with one document to a sequence, laid out without the code under test.
std::string Index(char dtype, const std::vector<int32_t>& lengths,
                  const std::vector<int64_t>& offsets) {
  std::string index = std::string("MMIDIDX\0\0", 9) + Bytes<uint64_t>({1}) + dtype +
                      Bytes<uint64_t>({lengths.size(), lengths.size() + 1}) + Bytes(lengths) +
                      Bytes(offsets);
  for (uint64_t bound = 0; bound <= lengths.size(); ++bound) index += Bytes<uint64_t>({bound});
  return index;
}

std::vector<int32_t> ReadPair(const std::string& data, const std::string& index) {
  const ScratchFolder folder;
  folder.Write("x.bin", data);
  folder.Write("x.idx", index);
  return AllTokens(Corpus(FindInputs({folder / "x"}), nullptr, {}));
}

TEST(Megatron, WritesThePublishedLayout) {
  const ScratchFolder folder;
  WriteTokens(folder / "x.v1", {{1, 65498}, {}, {3}}, 65499);
  EXPECT_EQ(ReadFile(folder / "x.v1.bin"), Bytes<uint16_t>({1, 65498, 3}));
  EXPECT_EQ(ReadFile(folder / "x.v1.idx"), Index(8, {2, 0, 1}, {0, 4, 4}));
  WriteTokens(folder / "x.v1", {{1, 65499}, {3}}, 65500);
  EXPECT_EQ(ReadFile(folder / "x.v1.bin"), Bytes<int32_t>({1, 65499, 3}));
  EXPECT_EQ(ReadFile(folder / "x.v1.idx"), Index(4, {2, 1}, {0, 8}));
}

TEST(Megatron, ReadsEveryIntegerType) {
  const auto expect = [](char dtype, auto largest) {
    using T = decltype(largest);
    EXPECT_THAT(ReadPair(Bytes<T>({1, largest, 3}), Index(dtype, {2, 1}, {0, 2 * sizeof(T)})),
                ElementsAre(1, largest, 3));
  };
  expect(1, uint8_t{255});
  expect(2, int8_t{127});
  expect(3, int16_t{32767});
  expect(4, int32_t{1 << 30});
  expect(5, int64_t{1 << 30});
  expect(8, uint16_t{65535});
}

TEST(Megatron, FollowsOffsetsAndSkipsModes) {
  EXPECT_THAT(ReadPair("\1\2\3\4\5", Index(1, {2, 0, 2}, {3, 0, 0}) + "abc"),
              ElementsAre(4, 5, 1, 2));
}

TEST(Megatron, RejectsDamage) {
  const std::string index = Index(8, {2}, {0});
  for (size_t size = 0; size < index.size(); ++size) {
    EXPECT_THAT([&] { ReadPair("abcd", index.substr(0, size)); }, IsRejected("x.idx"));
  }
  EXPECT_THAT([&] { ReadPair("abc", index); }, IsRejected("x.bin is truncated"));
  EXPECT_THAT([&] { ReadPair("abcdef", index); }, IsRejected("not a pair"));
  EXPECT_THAT([&] { ReadPair("abcd", Index(7, {1}, {0})); }, IsRejected("dtype code 7"));
  EXPECT_THAT([&] { ReadPair("abcd", Index(8, {-2}, {0})); }, IsRejected("-2 tokens"));
  EXPECT_THAT([&] { ReadPair("abcd", std::string(index).replace(9, 1, "\2")); },
              IsRejected("version 2"));
  // 2^62 more sequences would take 3 * 2^64 more bytes, which wraps to none.
  EXPECT_THAT([&] { ReadPair("abcd", std::string(index).replace(25, 1, "@")); },
              IsRejected("x.idx is truncated or damaged"));
  EXPECT_THAT([&] { ReadPair(Bytes<int32_t>({-1}), Index(4, {1}, {0})); },
              IsRejected("x.bin holds -1"));
  EXPECT_THAT([&] { ReadPair(Bytes<int64_t>({1LL << 32}), Index(5, {1}, {0})); },
              IsRejected("x.bin holds 4294967296"));
}

TEST(Megatron, ReadsPast4GiB) {
  const ScratchFolder folder;
  constexpr int64_t kLength = 2'000'000'000;
  std::filesystem::resize_file(folder.Write("x.bin", ""), 6 * kLength);
  OutputFile(folder / "x.bin", OutputFile::Mode::kAppend).Write(Bytes<uint16_t>({7, 8, 9}));
  folder.Write("x.idx", Index(8, {kLength, kLength, kLength, 3},
                              {0, 2 * kLength, 4 * kLength, 6 * kLength}));
  const Corpus corpus(FindInputs({folder / "x"}), nullptr, {});
  ASSERT_EQ(corpus.tokens(), 3 * kLength + 3);
  std::vector<int32_t> last(4);
  corpus.Read(3 * kLength - 1, last, 10);
  EXPECT_THAT(last, ElementsAre(0, 7, 8, 9));
}

TEST(Megatron, ReadsAndReproducesAGenuinePair) {
  const auto prefix = RealData("formats/megatron/my-gpt2_text_document");
  if (!prefix) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  const std::vector<int32_t> tokens = AllTokens(Corpus(FindInputs({*prefix}), nullptr, {}));
  ASSERT_EQ(tokens.size(), 60'000U);
  std::vector<std::vector<int32_t>> documents(1);
  for (const int32_t token : tokens) {
    documents.back().push_back(token);
    if (token == 50256) documents.emplace_back();
  }
  documents.pop_back();
  EXPECT_THAT(documents[0], ElementsAre(73, 8142, 625, 262, 16931, 3290, 50256));
  const ScratchFolder folder;
  const std::string copy = WriteTokens(folder / "copy", documents, 50257);
  EXPECT_TRUE(ReadFile(copy + ".bin") == ReadFile(prefix->string() + ".bin"));
  EXPECT_TRUE(ReadFile(copy + ".idx") == ReadFile(prefix->string() + ".idx"));
}

}  // namespace
}  // namespace starmoe
