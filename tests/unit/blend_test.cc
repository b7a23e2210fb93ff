#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "data/core/blend_order.h"
#include "engine/base/random.h"
#include "recipes/recipe/recipe.h"
#include "recipes/tasks/pretrain/pretrain_config.h"
#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

// The most by which any corpus's count, in any window of 2,000 positions, is off its share.
double WorstImbalance(const std::vector<double>& weights, uint64_t seed, int64_t start) {
  const BlendOrder order(std::vector<int64_t>(weights.size(), 10), weights, true, seed);
  const double total = std::reduce(weights.begin(), weights.end());
  std::vector<double> excess(weights.size()), least = excess, most = excess;
  double worst = 0;
  for (int64_t position = start; position < start + 2000; ++position) {
    excess[order.At(position).corpus] += 1;
    for (size_t i = 0; i < weights.size(); ++i) {
      excess[i] -= weights[i] / total;
      least[i] = std::min(least[i], excess[i]);
      most[i] = std::max(most[i], excess[i]);
      worst = std::max(worst, most[i] - least[i]);
    }
  }
  return worst;
}

TEST(BlendOrder, KeepsProportionsInEveryWindow) {
  for (const size_t corpora : {2, 3, 7, 22, 100}) {
    const Random random(corpora, "weights");
    std::vector<double> weights(corpora);
    for (size_t i = 0; i < corpora; ++i) weights[i] = std::exp(2 * random.Normal(i));
    for (const int64_t start : {int64_t{0}, int64_t{1} << 60}) {
      EXPECT_LT(WorstImbalance(weights, corpora, start), std::ceil(std::log2(corpora))) << corpora;
    }
  }
}

TEST(BlendOrder, EachCorpusGoesThroughItsOwnEpochs) {
  const std::vector<int64_t> samples = {20, 20, 90};
  const BlendOrder order(samples, {5, 3, 2}, true, 1);
  std::vector<std::vector<int64_t>> drawn(3);
  int64_t first_repeat = -1;
  for (int64_t position = 0; position < 1000; ++position) {
    const auto [corpus, sample] = order.At(position);
    EXPECT_EQ(order.Count(corpus, position), std::ssize(drawn[corpus]));
    if (first_repeat < 0 && std::ranges::count(drawn[corpus], sample) > 0) first_repeat = position;
    drawn[corpus].push_back(sample);
  }
  EXPECT_EQ(order.Epoch(), first_repeat);
  std::set<std::vector<int64_t>> permutations;
  for (size_t corpus = 0; corpus < 3; ++corpus) {
    std::vector<int64_t> all(samples[corpus]);
    std::iota(all.begin(), all.end(), 0);
    for (int64_t epoch = 0; epoch < 2; ++epoch) {
      const auto first = drawn[corpus].begin() + epoch * samples[corpus];
      const std::vector<int64_t> pass(first, first + samples[corpus]);
      EXPECT_TRUE(std::ranges::is_permutation(pass, all));
      permutations.insert(pass);
    }
  }
  EXPECT_EQ(permutations.size(), 6U);
}

TEST(BlendOrder, ALoneCorpusKeepsItsOrder) {
  const BlendOrder order({37}, {0.3}, true, 9);
  EXPECT_EQ(order.Epoch(), 37);
  for (int64_t i = 0; i < 100; ++i) EXPECT_EQ(order.At(i).sample, SampleOrder(37, true, 9).At(i));
}

// Each token tells where it is from: a has 0 to 399, b 400 to 499, and c 500 to 599.
class Blends : public testing::Test {
 protected:
  Blends() : a(Write("a", 0, 400)), b(Write("b", 400, 100)), c(Write("c", 500, 100)) {}

  std::string Write(const char* name, int32_t first, size_t count) const {
    std::vector<int32_t> tokens(count);
    std::iota(tokens.begin(), tokens.end(), first);
    return WriteTokens(folder / name, {tokens});
  }

  struct Opened : TaskData {
    PretrainData batches;
  };

  // {0}, {1} and {2} in a setting stand for a, b and c.
  Opened Open(std::vector<std::string> settings) const {
    for (std::string& setting : settings) setting = fmt::format(fmt::runtime(setting), a, b, c);
    settings.insert(settings.begin(), "data.seq_len=4");
    const Recipe recipe = LoadRecipe(folder.Write("recipe.yaml", "seed: 5"), settings);
    PretrainData batches{};
    return {OpenFiles(dynamic_cast<const PretrainConfig&>(*recipe.data), recipe.Context(), nullptr,
                      batches),
            batches};
  }

  static std::vector<int32_t> Starts(const TokenSamples& source, int64_t count) {
    const TokenBatch batch = source.get(0, count);
    std::vector<int32_t> starts(count);
    for (int64_t i = 0; i < count; ++i) starts[i] = batch.inputs[4 * i];
    return starts;
  }

  static std::set<int32_t> Tokens(const TokenSamples& source, int64_t count) {
    const TokenBatch batch = source.get(0, count);
    std::set<int32_t> tokens(batch.inputs.begin(), batch.inputs.end());
    tokens.insert(batch.targets.begin(), batch.targets.end());
    return tokens;
  }

  ScratchFolder folder;
  std::string a, b, c;
};

TEST_F(Blends, AWeightCoversTheNamesAfterIt) {
  const Opened data = Open({"data.train=[2, {0}, 1, {1}, {2}]", "data.shuffle=false"});
  EXPECT_THAT(Starts(data.batches.train, 6), ElementsAre(0, 400, 4, 8, 404, 12));
  EXPECT_EQ(Tokens(data.batches.train, 300).size(), 397U + 197U);
  EXPECT_EQ(data.tokens, 600);
  EXPECT_EQ(data.vocab_size, 640);
}

TEST_F(Blends, APlainListIsOneCorpus) {
  const Opened data = Open({"data.train=[{0}, {1}]"});
  EXPECT_EQ(data.fingerprint, Corpus(FindInputs({a, b}), nullptr, {}).fingerprint());
  const std::vector<int32_t> starts = Starts(data.batches.train, 200);
  for (int i = 0; i < 200; ++i) EXPECT_EQ(starts[i], 4 * SampleOrder(124, true, 5).At(i));
  EXPECT_EQ(Open({"data.train=[3, {0}, {1}]"}).fingerprint, data.fingerprint);
  EXPECT_THAT(SplitByWeights({"00", "01"}).at(0).patterns, ElementsAre("00", "01"));
}

TEST_F(Blends, TheFingerprintCoversAllThatDecidesTheSamples) {
  const std::string train = "data.train=[0.7, {0}, 0.3, {1}]";
  EXPECT_EQ(Open({"data.train=[7, {0}, 3, {1}]"}).fingerprint, Open({train}).fingerprint);
  const std::set<uint64_t> fingerprints = {Open({train}).fingerprint,
                                           Open({train, "data.valid_fraction=0.1"}).fingerprint,
                                           Open({"data.train=[0.7, {0}, 0.301, {1}]"}).fingerprint,
                                           Open({"data.train=[0.3, {1}, 0.7, {0}]"}).fingerprint,
                                           Open({"data.train=[0.7, {0}, 0.3, {2}]"}).fingerprint,
                                           Open({"data.train=[{0}, {1}]"}).fingerprint};
  EXPECT_EQ(fingerprints.size(), 6U);
}

TEST_F(Blends, AHeldOutFractionSharesNoTokenWithTraining) {
  const Opened data = Open({"data.train=[3, {0}, 1, {1}]", "data.valid_fraction=0.19"});
  const TokenSamples& valid = data.batches.valid;
  // The blend holds out 76 tokens of a and 19 of b, and b's 4 samples run out first.
  EXPECT_EQ(data.tokens, 324 + 81);
  EXPECT_THAT(Starts(valid, 6), ElementsAre(324, 328, 481, 332, 336, 340));
  EXPECT_EQ(valid.count, 18);
  const std::set<int32_t> trained = Tokens(data.batches.train, 200);
  EXPECT_EQ(trained.size(), 321U + 81U);
  for (const int32_t token : Tokens(valid, 100)) EXPECT_FALSE(trained.contains(token)) << token;

  const Opened least = Open({"data.train=[{0}, {1}]", "data.valid_fraction=1e-6"});
  EXPECT_THAT(Tokens(least.batches.valid, 1), ElementsAre(495, 496, 497, 498, 499));
}

TEST_F(Blends, MistakesAreRefused) {
  const auto open = [&](const std::string& train, const std::string& other = "seed=0") {
    return [this, train, other] { Open({"data.train=" + train, other}); };
  };
  EXPECT_THAT(open("[1, {0}, 0, {1}]"), IsRejected("data.train", "weight 0"));
  EXPECT_THAT(open("[1, {0}, 2]"), IsRejected("data.train", "no file after the weight 2"));
  EXPECT_THAT(open("[{0}, 0.7, {1}, 0.3]"), IsRejected("'0.7'"));
  EXPECT_THAT(open("[1, {0}, 1, {1}]", "data.seq_len=100"), IsRejected("b.bin has 100 tokens"));
  EXPECT_THAT(open("{0}", "data.valid_fraction=1"), IsRejected("valid_fraction", "below 1"));
  EXPECT_THAT(open("{1}", "data.valid_fraction=0.97"), IsRejected("b.bin", "too few"));
  EXPECT_THAT([&] { Open({"data.train={0}", "data.valid={1}", "data.valid_fraction=0.1"}); },
              IsRejected("valid_fraction", "data.valid"));
}

}  // namespace
}  // namespace starmoe
