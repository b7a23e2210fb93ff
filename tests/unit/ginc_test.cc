#include "data/synthetic/ginc.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "recipes/tasks/pretrain/pretrain_config.h"
#include "routing/geometry/information.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

TEST(Ginc, TransitionsAreSharpMixturesOfPermutations) {
  const Ginc ginc({});
  ASSERT_EQ(ginc.concepts().size(), 5);
  EXPECT_NE(ginc.concepts()[0].properties, ginc.concepts()[1].properties);
  for (const Ginc::Transitions& matrix : {ginc.entities(), ginc.concepts()[3].properties}) {
    for (int i = 0; i < 10; ++i) {
      double row = 0, column = 0;
      for (int j = 0; j < 10; ++j) {
        row += matrix[i][j];
        column += matrix[j][i];
      }
      EXPECT_NEAR(row, 1, 1e-12);
      EXPECT_NEAR(column, 1, 1e-12);
      EXPECT_GT(std::ranges::max(matrix[i]), 0.25);
      EXPECT_GE(ginc.entities()[i][i], 0.9);
    }
  }
  const auto [least, most] = std::ranges::minmax(ginc.concepts()[0].start);
  EXPECT_NEAR(most / least, std::exp(0.1), 0.01);
}

// The same probability, as a sum over every path of hidden states.
TEST(Ginc, TheBayesLossIsThatOfTheTrueModel) {
  constexpr int kStates = 6, kLength = 5, kNeverEnds = 1 << 30;
  const Ginc ginc({.symbols = 3, .entities = 2, .properties = 3, .concepts = 2});
  std::map<int, int> symbol;
  for (const GincToken& token : ginc.Sample("train", 50, 50))
    symbol[token.entity * 3 + token.property] = token.symbol;
  ASSERT_EQ(symbol.size(), kStates);
  const std::vector<GincToken> tokens = ginc.Sample("valid", 1, kLength);
  const std::function<double(const Ginc::Concept&, int, int, int)> paths =
      [&](const Ginc::Concept& own, int at, int state, int end) {
        if (symbol[state] != tokens[at].symbol) return 0.0;
        double sum = at + 1 == end ? 1 : 0;
        for (int next = 0; next < kStates && at + 1 < end; ++next) {
          sum += ginc.entities()[state / 3][next / 3] * own.properties[state % 3][next % 3] *
                 paths(own, at + 1, next, end);
        }
        return sum;
      };
  double whole = 0, first = 0;
  for (const Ginc::Concept& own : ginc.concepts()) {
    for (int state = 0; state < kStates; ++state) {
      whole += paths(own, 0, state, kLength);
      first += paths(own, 0, state, 1);
    }
  }
  EXPECT_NEAR(ginc.BayesLoss(tokens, kNeverEnds, kLength - 1, 1),
              -std::log(whole / first) / (kLength - 1), 1e-6);
}

// Two tokens that are their labels get the same one of four experts a quarter of the time.
TEST(Ginc, TheOraclesOfTokensThatAreTheirLabels) {
  TokensByLabel table;
  table.Add(std::array{7, 9, 7, 9}, std::array{0, 1, 0, 1});
  EXPECT_NEAR(table.MutualInformation(), std::log(2), 1e-12);
  EXPECT_NEAR(table.HashNull(4, 1), 0.75 * std::log(2), 0.09);  // Three standard errors.
  EXPECT_NEAR(table.HashNull(4, 4), 0, 1e-12);
}

TEST(Ginc, DocumentsFollowTheirConceptsChains) {
  constexpr int kLength = 2000;
  const Ginc ginc({.concepts = 2});
  const std::vector<GincToken> tokens = ginc.Sample("train", 200, kLength);
  std::map<int, int> symbol_of_state;
  double counts[3][10][10] = {};  // Each concept's properties, and then the entities.
  for (size_t i = 0; i < tokens.size(); ++i) {
    const GincToken& now = tokens[i];
    const int state = now.entity * 10 + now.property;
    ASSERT_EQ(symbol_of_state.emplace(state, now.symbol).first->second, now.symbol);
    ASSERT_TRUE(now.symbol < 50 && (now.symbol == 0) == (now.property == 0));
    if (i % kLength == 0) continue;
    const GincToken& before = tokens[i - 1];
    ASSERT_EQ(now.concept_id, before.concept_id);
    ++counts[now.concept_id][before.property][now.property];
    ++counts[2][before.entity][now.entity];
  }
  for (int chain = 0; chain < 3; ++chain) {
    const Ginc::Transitions& expected =
        chain < 2 ? ginc.concepts()[chain].properties : ginc.entities();
    for (int from = 0; from < 10; ++from) {
      const double visits = std::accumulate(counts[chain][from], counts[chain][from] + 10, 0.0);
      for (int to = 0; to < 10; ++to) {
        const double p = expected[from][to];
        EXPECT_NEAR(counts[chain][from][to], p * visits, 5 * std::sqrt(p * (1 - p) * visits) + 2);
      }
    }
  }
}

TEST(Ginc, TheCorpusHasItsOwnSeedAndLabelsItsInputs) {
  PretrainData batches{};
  const auto generate = [&](const char* change) {
    const Recipe recipe =
        TinyRecipe({"data={type: ginc, documents: 4, document_length: 100}", change});
    return GenerateGinc(dynamic_cast<const PretrainConfig&>(*recipe.data), recipe.Context(),
                        batches);
  };
  const TaskData data = generate("seed=0");
  EXPECT_EQ(batches.train.count, 399 / 16);
  EXPECT_EQ(generate("seed=1").fingerprint, data.fingerprint);
  EXPECT_NE(generate("data.seed=1").fingerprint, data.fingerprint);

  const std::vector<GincToken> held_out = Ginc({}).Sample("valid", 1, 1024);
  generate("seed=0");
  const TokenBatch batch = batches.valid.get(2, 3);
  ASSERT_EQ(batch.inputs.size(), 48);
  for (int i = 0; i < 48; ++i) {
    const GincToken& token = held_out[32 + i];
    EXPECT_THAT((std::vector{batch.inputs[i], batch.targets[i], batch.labels.at("property")[i],
                             batch.labels.at("entity")[i], batch.labels.at("concept")[i]}),
                testing::ElementsAre(token.symbol, held_out[33 + i].symbol, token.property,
                                     token.entity, token.concept_id));
  }
}

// The information and the entropy, for ten tokens with labels 0 to 9 and ten experts.
std::vector<double> Measured(bool (*selects)(int label, int expert)) {
  ExpertsByLabel table;
  for (int32_t label = 0; label < 10; ++label) {
    std::vector<float> mask(10);
    for (int e = 0; e < 10; ++e) mask[e] = selects(label, e) ? 1 : 0;
    table.Add(mask, std::span(&label, 1));
  }
  return {table.MutualInformation(), LoadEntropy(table.ExpertShares())};
}

TEST(ExpertsByLabel, MatchesClosedForms) {
  const auto near = [](double information, double entropy) {
    return testing::Pointwise(testing::DoubleNear(1e-12), std::vector{information, entropy});
  };
  EXPECT_THAT(Measured([](int s, int e) { return e == s; }), near(std::log(10), 1));
  EXPECT_THAT(Measured([](int, int e) { return e == 3; }), near(0, 0));
  EXPECT_THAT(Measured([](int s, int e) { return e / 2 == s / 2; }), near(std::log(5), 1));
  EXPECT_THAT(Measured([](int, int) { return false; }), near(0, 0));
  // One token has one expert, one has two others, and the rest have none.
  EXPECT_THAT(Measured([](int s, int e) { return s < 2 && (e + 1) / 2 == s; }),
              near(std::log(2), 1.5 * std::log(2) / std::log(10)));
}

}  // namespace
}  // namespace starmoe
