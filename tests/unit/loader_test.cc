#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "data/core/prefetcher.h"
#include "data/core/sample_order.h"
#include "data/text/token_loader.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

std::vector<int64_t> Epoch(int64_t samples, uint64_t seed, int64_t epoch) {
  const SampleOrder order(samples, true, seed);
  std::vector<int64_t> drawn(samples);
  for (int64_t i = 0; i < samples; ++i) drawn[i] = order.At(epoch * samples + i);
  return drawn;
}

TEST(SampleOrder, DrawsEachSampleOnceAnEpoch) {
  for (const int64_t samples : {1, 2, 3, 63, 64, 65, 128, 129, 1000, 4097}) {
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    for (int64_t epoch = 0; epoch < 3; ++epoch) {
      std::vector<int64_t> drawn = Epoch(samples, 5, epoch);
      std::ranges::sort(drawn);
      EXPECT_EQ(drawn, all);
    }
  }
}

TEST(SampleOrder, DependsOnSeedAndEpochAlone) {
  EXPECT_EQ(Epoch(100, 1, 0), Epoch(100, 1, 0));
  EXPECT_NE(Epoch(100, 1, 0), Epoch(100, 1, 1));
  EXPECT_NE(Epoch(100, 1, 0), Epoch(100, 2, 0));
  EXPECT_EQ(SampleOrder(100, false, 1).At(742), 42);
}

TEST(SampleOrder, FavoursNoPermutation) {
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < 24 * 200; ++epoch) ++counts[Epoch(4, 0, epoch)];
  ASSERT_EQ(counts.size(), 24U);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += (count - 200.) * (count - 200.) / 200;
  EXPECT_LT(chi_squared, 49.7);  // The 99.9th percentile at 23 degrees of freedom.
}

TEST(SampleOrder, SpreadsOverMoreThan32Bits) {
  constexpr int64_t kSamples = 5'000'000'000'000;
  const SampleOrder order(kSamples, true, 0);
  std::set<int64_t> tenths;
  for (int64_t i = 0; i < 200; ++i) tenths.insert(order.At(i) / (kSamples / 10));
  EXPECT_THAT(tenths, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
}

TEST(Prefetcher, UsesTheWorkerOnlyForWhatItForesaw) {
  using Batch = std::pair<int, bool>;  // The request, and whether another thread served it.
  Prefetcher<int, Batch> prefetcher([caller = std::this_thread::get_id()](int request) {
    return Batch(request, std::this_thread::get_id() != caller);
  });
  EXPECT_EQ(prefetcher.Get(0, 1), Batch(0, false));
  EXPECT_EQ(prefetcher.Get(1, 2), Batch(1, true));
  EXPECT_EQ(prefetcher.Get(7, 8), Batch(7, false));
  EXPECT_EQ(prefetcher.Get(8, 9), Batch(8, true));
}

TEST(Prefetcher, ThrowsOnlyWhenTheFailedBatchIsWanted) {
  Prefetcher<int, int> prefetcher(
      [](int request) { return request < 0 ? throw std::range_error("bad") : request; });
  EXPECT_EQ(prefetcher.Get(0, -1), 0);
  EXPECT_EQ(prefetcher.Get(5, -1), 5);
  EXPECT_THROW(prefetcher.Get(-1, 6), std::range_error);
  EXPECT_EQ(prefetcher.Get(6, -1), 6);
}

TEST(TokenLoader, SamplesOverlapByOneTokenAndWrapAround) {
  const ScratchFolder folder;
  const Blend corpus{
      {Corpus(FindInputs({WriteTokens(folder / "a", {{0, 1, 2, 3}, {4, 5, 6, 7, 8}})}), nullptr,
              {})},
      {1}};
  TokenLoader loader(corpus, {.seq_len = 3, .vocab_size = 9, .shuffle = false, .seed = 0});
  EXPECT_EQ(loader.samples(), 2);
  const TokenBatch batch = loader.Get(1, 2);
  EXPECT_THAT(batch.inputs, ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_THAT(batch.targets, ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_EQ(TokenLoader(corpus, {.seq_len = 8, .vocab_size = 9}).samples(), 1);
  EXPECT_THAT([&] { TokenLoader(corpus, {.seq_len = 9, .vocab_size = 9}); },
              IsRejected("a.bin has 9 tokens", "needs 10"));
}

TEST(TokenLoader, ResumesFromThePositionAlone) {
  const ScratchFolder folder;
  std::vector<int32_t> tokens(101);
  std::iota(tokens.begin(), tokens.end(), 0);
  const Blend corpus{{Corpus(FindInputs({WriteTokens(folder / "a", {tokens})}), nullptr, {})}, {1}};
  const TokenLoader::Options options{.seq_len = 4, .vocab_size = 101, .shuffle = true, .seed = 3};
  TokenLoader unbroken(corpus, options);
  for (int64_t position = 0; position < 60; position += 3) {
    const TokenBatch batch = unbroken.Get(position, 3);
    EXPECT_EQ(batch.inputs, TokenLoader(corpus, options).Get(position, 3).inputs);
    EXPECT_EQ(batch.inputs[8], 4 * SampleOrder(25, true, 3).At(position + 2));
  }
}

}  // namespace
}  // namespace starmoe
