#include <gtest/gtest.h>

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "data/text/corpus.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

std::string LlmcHeader(int32_t magic, int32_t version, int32_t tokens) {
  return Bytes<int32_t>({magic, version, tokens}) + std::string(253 * sizeof(int32_t), '\0');
}

class FlatShards : public testing::Test {
 protected:
  std::vector<int32_t> Read(const std::string& type, const std::string& content) const {
    return AllTokens(
        Corpus(FindInputs({type + folder.Write("x.bin", content).string()}), nullptr, {}));
  }

  // A sparse file of `tokens`, all 0 but the last three.
  template <typename T>
  void ExpectReadsEnd(const std::string& type, const std::string& header, int64_t tokens) const {
    const Path file = folder.Write("x.bin", header);
    std::filesystem::resize_file(file, header.size() + (tokens - 3) * sizeof(T));
    ASSERT_GT(std::filesystem::file_size(file), uint64_t{1} << 32);
    OutputFile(file, OutputFile::Mode::kAppend).Write(Bytes<T>({7, 8, 9}));
    const Corpus corpus(FindInputs({type + file.string()}), nullptr, {});
    ASSERT_EQ(corpus.tokens(), tokens);
    std::vector<int32_t> last(4);
    corpus.Read(tokens - 4, last, 10);
    EXPECT_THAT(last, ElementsAre(0, 7, 8, 9));
    corpus.Slice(tokens - 5, 5).Read(1, last, 10);
    EXPECT_THAT(last, ElementsAre(0, 7, 8, 9));
  }

  ScratchFolder folder;
};

TEST_F(FlatShards, ReadEachFormat) {
  const std::string narrow = Bytes<uint16_t>({1, 65535}), wide = Bytes<uint32_t>({1, 128255});
  EXPECT_THAT(Read("", LlmcHeader(20240520, 1, 2) + narrow), ElementsAre(1, 65535));
  EXPECT_THAT(Read("", LlmcHeader(20240801, 7, 2) + wide), ElementsAre(1, 128255));
  EXPECT_THAT(Read("uint16:", narrow), ElementsAre(1, 65535));
  EXPECT_THAT(Read("uint32:", wide), ElementsAre(1, 128255));
}

TEST_F(FlatShards, JoinWithMegatronPairs) {
  WriteTokens(folder / "a", {{1, 2}});
  folder.Write("b.bin", LlmcHeader(20240520, 1, 1) + Bytes<uint16_t>({3}));
  folder.Write("c0.npy", "");
  folder.Write("c1.npy", Bytes<uint16_t>({4, 5}));
  const Corpus corpus(FindInputs({folder / "[ab].*", "uint16:" + (folder / "*.npy").string()}),
                      nullptr, {});
  EXPECT_THAT(AllTokens(corpus), ElementsAre(1, 2, 3, 4, 5));
}

TEST_F(FlatShards, LlmcSizeMustMatchTheCount) {
  for (const std::string& bad :
       {LlmcHeader(20240520, 1, 2) + "ab", LlmcHeader(20240520, 1, 2) + "abcdef",
        LlmcHeader(20240801, 7, 2) + "abcd", LlmcHeader(20240520, 1, -2).substr(0, 1020)}) {
    EXPECT_THAT([&] { Read("", bad); }, IsRejected("x.bin is truncated or damaged"));
  }
  EXPECT_THAT([&] { Read("", LlmcHeader(20240520, 7, 0)); }, IsRejected("x.bin", "version 7"));
}

TEST_F(FlatShards, NoTypeIsGuessed) {
  WriteTokens(folder / "pair", {{1, 2}}, 100'000);
  const std::string pair = folder / "pair.bin";
  EXPECT_THAT([&] { Corpus(FindInputs({"uint16:" + pair}), nullptr, {}); },
              IsRejected("Megatron index"));
  std::filesystem::remove(folder / "pair.idx");
  for (const char* name : {"pair", "pair.bin", "*.bin"}) {
    EXPECT_THAT([&] { Corpus(FindInputs({folder / name}), nullptr, {}); },
                IsRejected("pair.idx", "'uint16:" + pair));
  }
  EXPECT_THAT([&] { Read("uint16:", LlmcHeader(20240520, 1, 0)); }, IsRejected("llm.c header"));
  EXPECT_THAT([&] { Read("uint16:", "\x93NUMPY"); }, IsRejected("NumPy's header"));
  EXPECT_THAT([&] { Read("uint16:", "abc"); }, IsRejected("x.bin has 3 bytes"));
  EXPECT_THAT([&] { Read("uint32:", Bytes<int32_t>({-1})); }, IsRejected("holds 4294967295"));
}

TEST_F(FlatShards, ReadPast4GiB) {
  constexpr int32_t kMost = std::numeric_limits<int32_t>::max();
  ExpectReadsEnd<uint16_t>("", LlmcHeader(20240520, 1, kMost), kMost);
  ExpectReadsEnd<uint32_t>("", LlmcHeader(20240801, 7, kMost), kMost);
  ExpectReadsEnd<uint16_t>("uint16:", "", 5'000'000'000);
  ExpectReadsEnd<uint32_t>("uint32:", "", 5'000'000'000);
}

}  // namespace
}  // namespace starmoe
