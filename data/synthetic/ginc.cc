#include "data/synthetic/ginc.h"

#include <cmath>
#include <numeric>

#include "engine/base/random.h"

namespace starmoe {
namespace {

// The constants of the original generator.
constexpr int kPermutations = 10;
constexpr double kTransitionTemperature = 0.1, kStartTemperature = 10, kEntityStays = 0.9;

// Successive draws of one stream.
class Draws {
 public:
  Draws(int64_t seed, std::string_view name, int64_t which = 0)
      : random_(seed, fmt::format("ginc/{}", name), which) {}

  double Uniform() { return random_.Uniform(next_++); }
  int64_t Below(int64_t count) { return static_cast<int64_t>(random_.Bits(next_++) % count); }

  int64_t From(const Ginc::Probabilities& probabilities) {
    double left = Uniform();
    int64_t outcome = 0;
    for (; outcome + 1 < std::ssize(probabilities) && left >= probabilities[outcome]; ++outcome) {
      left -= probabilities[outcome];
    }
    return outcome;
  }

 private:
  Random random_;
  uint64_t next_ = 0;
};

// The softmax of uniform draws over a temperature.
Ginc::Probabilities RandomProbabilities(int64_t count, double temperature, Draws& draws) {
  Ginc::Probabilities probabilities(count);
  for (double& p : probabilities) p = std::exp(draws.Uniform() / temperature);
  const double total = std::accumulate(probabilities.begin(), probabilities.end(), 0.0);
  for (double& p : probabilities) p /= total;
  return probabilities;
}

Ginc::Transitions MixtureOfPermutations(int64_t states, Draws& draws) {
  Ginc::Transitions transitions(states, Ginc::Probabilities(states));
  std::vector<int64_t> next(states);
  std::iota(next.begin(), next.end(), 0);
  for (const double weight : RandomProbabilities(kPermutations, kTransitionTemperature, draws)) {
    for (int64_t i = states - 1; i > 0; --i) std::swap(next[i], next[draws.Below(i + 1)]);
    for (int64_t from = 0; from < states; ++from) transitions[from][next[from]] += weight;
  }
  return transitions;
}

}  // namespace

void GincConfig::Describe(Fields& f) {
  constexpr int64_t kMostKinds = 256, kMostTokens = int64_t{1} << 30;
  f.Add("symbols", symbols, "The size of the vocabulary.").Between(2, kMostKinds);
  f.Add("entities", entities, "The number of entities, the slow half of the hidden state.")
      .Between(1, kMostKinds);
  f.Add("properties", properties, "The number of properties, the fast half of the hidden state.")
      .Between(2, kMostKinds);
  f.Add("concepts", concepts, "The number of hidden Markov models.").Between(1, kMostKinds);
  f.Add("documents", documents, "The number of training documents.")
      .Between(1, kMostTokens)
      .ChoosesHeldOutData(false);
  f.Add("document_length", document_length, "Tokens in each training document.")
      .Between(1, kMostTokens)
      .ChoosesHeldOutData(false);
  f.Add("valid_documents", valid_documents, "The number of held-out documents.")
      .Between(0, kMostTokens)
      .Affects(Impact::kResult);
  f.Add("valid_length", valid_length, "Tokens in each held-out document.")
      .Between(1, kMostTokens)
      .Affects(Impact::kResult);
  f.Add("seed", seed, "The corpus's own seed, so that runs with different seeds share one corpus.");
  f.Require(documents * document_length + valid_documents * valid_length <= kMostTokens,
            "documents",
            "and data.valid_documents come to over 2^30 tokens, which are all in memory");
}

Ginc::Ginc(const GincConfig& config) : config_(config) {
  const int64_t states = config.entities * config.properties;
  Draws symbols(config.seed, "symbols"), entities(config.seed, "entities");
  for (int64_t state = 0; state < states; ++state) {
    const bool is_delimiter = state % config.properties == 0;
    symbol_of_state_.push_back(is_delimiter ? 0 : 1 + symbols.Below(config.symbols - 1));
  }
  entities_ = MixtureOfPermutations(config.entities, entities);
  for (int64_t from = 0; from < config.entities; ++from) {
    for (double& p : entities_[from]) p *= 1 - kEntityStays;
    entities_[from][from] += kEntityStays;
  }
  for (int64_t c = 0; c < config.concepts; ++c) {
    Draws draws(config.seed, "concept", c);
    Concept& added = concepts_.emplace_back();
    added.start = RandomProbabilities(states, kStartTemperature, draws);
    added.properties = MixtureOfPermutations(config.properties, draws);
  }
}

std::vector<GincToken> Ginc::Sample(std::string_view split, int64_t documents,
                                    int64_t length) const {
  std::vector<GincToken> tokens(documents * length);
#pragma omp parallel for
  for (int64_t document = 0; document < documents; ++document) {
    Draws draws(config_.seed, split, document);
    const int64_t c = draws.Below(config_.concepts), start = draws.From(concepts_[c].start);
    int64_t entity = start / config_.properties, property = start % config_.properties;
    for (int64_t i = 0; i < length; ++i) {
      tokens[document * length + i] = {symbol_of_state_[entity * config_.properties + property],
                                       static_cast<uint8_t>(c), static_cast<uint8_t>(entity),
                                       static_cast<uint8_t>(property)};
      entity = draws.From(entities_[entity]);
      property = draws.From(concepts_[c].properties[property]);
    }
  }
  return tokens;
}

// The forward algorithm, over the few states that emit each token. Every transition matrix is
// doubly stochastic, so a window starts from the uniform distribution.
double Ginc::BayesLoss(std::span<const GincToken> stream, int64_t document_length, int64_t seq_len,
                       int64_t samples) const {
  constexpr double kMostWork = 2e9;
  std::vector<std::vector<int64_t>> emitting(config_.symbols);
  for (int64_t state = 0; const uint8_t symbol : symbol_of_state_)
    emitting[symbol].push_back(state++);
  const auto states_at = [&](int64_t i) -> const std::vector<int64_t>& {
    return emitting[stream[i].symbol];
  };
  double work = 0;
  for (int64_t i = 0; i < samples * seq_len; ++i) {
    work += static_cast<double>(concepts_.size() * states_at(i).size() * states_at(i + 1).size());
  }
  if (work > kMostWork) return NAN;

  const int64_t properties = config_.properties;
  const double ends = 1 / static_cast<double>(document_length),
               each_concept = 1 / static_cast<double>(concepts_.size());
  double loss = 0;
  std::vector<double> belief;  // [concept][state that emits the token]
  for (int64_t i = 0; i < samples * seq_len; ++i) {
    const std::vector<int64_t>&from = states_at(i), &to = states_at(i + 1);
    if (i % seq_len == 0)
      belief.assign(concepts_.size() * from.size(),
                    each_concept / static_cast<double>(from.size()));
    std::vector<double> next;
    for (size_t c = 0; c < concepts_.size(); ++c) {
      for (const int64_t state : to) {
        double goes_on = 0;
        for (size_t f = 0; f < from.size(); ++f) {
          goes_on += belief[c * from.size() + f] *
                     entities_[from[f] / properties][state / properties] *
                     concepts_[c].properties[from[f] % properties][state % properties];
        }
        next.push_back((1 - ends) * goes_on + ends * each_concept * concepts_[c].start[state]);
      }
    }
    const double likelihood = std::reduce(next.begin(), next.end());
    loss -= std::log(likelihood);
    for (double& p : next) p /= likelihood;
    belief = std::move(next);
  }
  return loss / static_cast<double>(samples * seq_len);
}

}  // namespace starmoe
