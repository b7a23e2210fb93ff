#include "recipes/eval/perplexity.h"

#include <algorithm>

namespace starmoe {

std::vector<double> SampleLosses(const Llama& model, const Corpus& corpus, int64_t seq_len,
                                 int64_t samples, const ScoringOptions& options) {
  constexpr int64_t kTokensAtOnce = 1 << 24;
  const int64_t at_once = CeilDiv(kTokensAtOnce, seq_len);
  std::vector<double> losses;
  for (int64_t first = 0; first < samples; first += at_once) {
    const int64_t count = std::min(at_once, samples - first);
    std::vector<ScoreRequest> requests(count, {std::vector<int32_t>(seq_len + 1), seq_len});
    for (int64_t i = 0; i < count; ++i) {
      corpus.Read((first + i) * seq_len, requests[i].tokens, model.config().vocab_size);
    }
    const auto progress = [&](double share) {
      const double done = static_cast<double>(first) + share * static_cast<double>(count);
      if (options.progress) options.progress(done / static_cast<double>(samples));
    };
    for (const Score& score :
         ScoreAll(model, requests, {options.batch_tokens, progress, options.adaptation})) {
      losses.push_back(-score.log_probability / static_cast<double>(seq_len));
    }
  }
  return losses;
}

}  // namespace starmoe
