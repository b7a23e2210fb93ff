#include "data/text/blend.h"

#include <algorithm>
#include <cmath>

#include "data/core/blend_order.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

int64_t SurveyTokens(const Blend& blend) {
  return std::max<int64_t>(Corpus::kSurveyTokens / std::ssize(blend.corpora), 1 << 20);
}

}  // namespace

int64_t Blend::tokens() const {
  int64_t sum = 0;
  for (const Corpus& corpus : corpora) sum += corpus.tokens();
  return sum;
}

std::string Blend::name() const {
  if (corpora.size() == 1) return corpora[0].name();
  return fmt::format("{} corpora, in this order and with these weights", corpora.size());
}

Blend Blend::HoldOut(double fraction, int64_t seq_len) {
  Blend held_out{.weights = weights};
  for (Corpus& corpus : corpora) {
    const int64_t tokens = corpus.tokens();
    const int64_t held =
        std::max<int64_t>(std::llround(fraction * static_cast<double>(tokens)), seq_len + 1);
    if (tokens - held <= seq_len) {
      Reject(
          "{} has {} tokens, too few to hold out {} for data.valid_fraction and train on a sample "
          "of {} (seq_len + 1)",
          corpus.name(), tokens, held, seq_len + 1);
    }
    held_out.corpora.push_back(corpus.Slice(tokens - held, held));
    corpus = corpus.Slice(0, tokens - held);
  }
  return held_out;
}

void Blend::CheckVocabulary(int64_t vocab_size) const {
  for (const Corpus& corpus : corpora) corpus.CheckVocabulary(vocab_size, SurveyTokens(*this));
}

int32_t Blend::LargestToken() const {
  int32_t largest = 0;
  for (const Corpus& corpus : corpora) {
    largest = std::max(largest, corpus.LargestToken(SurveyTokens(*this)));
  }
  return largest;
}

uint64_t Blend::fingerprint() const {
  if (corpora.size() == 1) return corpora[0].fingerprint();
  const std::vector<int64_t> parts = WholeWeights(weights);
  uint64_t hash = 0;
  for (size_t i = 0; i < corpora.size(); ++i) {
    hash = Hash(fmt::format("{} {}", parts[i], corpora[i].fingerprint(SurveyTokens(*this))), hash);
  }
  return hash;
}

}  // namespace starmoe
