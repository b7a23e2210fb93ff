#include "recipes/model/generate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/backend/formulas.h"
#include "engine/base/error.h"
#include "engine/ops/collectives.h"

namespace starmoe {

void SamplingConfig::Describe(Fields& f) {
  f.Add("max_tokens", max_tokens, "The most tokens to add.").Between(0, 1 << 24);
  f.Add("temperature", temperature, "The sampling temperature; 0 always takes the likeliest token.")
      .AtLeast(0);
  f.Add("top_k", top_k, "Sample among this many of the likeliest tokens; 0 for all.").AtLeast(0);
  f.Add("seed", seed, "The seed of the random draws.");
}

int32_t SampleToken(std::span<const float> logits, const SamplingConfig& config, double draw) {
  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t kept =
      config.top_k > 0 ? std::min(config.top_k, std::ssize(order)) : std::ssize(order);
  std::partial_sort(order.begin(), order.begin() + kept, order.end(),
                    [&](int32_t a, int32_t b) { return RanksBefore(logits[a], a, logits[b], b); });
  if (config.temperature == 0) return order.front();

  std::vector<double> cumulative(kept);
  double total = 0;
  for (int64_t i = 0; i < kept; ++i) {
    cumulative[i] = total += std::exp((logits[order[i]] - logits[order[0]]) / config.temperature);
  }
  return order[std::lower_bound(cumulative.begin(), cumulative.end() - 1, draw * total) -
               cumulative.begin()];
}

std::vector<float> Continuation::Feed(std::span<const int32_t> tokens) {
  history_.insert(history_.end(), tokens.begin(), tokens.end());
  if (cached_tokens_ + std::ssize(tokens) > cache_.max_length) {
    const int64_t keep = std::max(std::ssize(tokens), cache_.max_length / 2);
    tokens = std::span(history_).last(std::min(keep, cache_.max_length));
    cache_.layers.clear();
    cached_tokens_ = 0;
  }
  cached_tokens_ += std::ssize(tokens);
  RouteDriver driver = RouteDriver::ForGeneration();
  const Tensor hidden = model_.Forward(ModelInput::OfTokens(tokens, std::ssize(tokens)),
                                       {.driver = driver, .cache = &cache_});
  const Tensor last = hidden.Slice(hidden.size() - hidden.cols(), {1, hidden.cols()});
  return model_.Logits(last).ToFloats();
}

Generation Generate(const Model& model, const Tokenizer& tokenizer,
                    std::span<const int32_t> end_tokens, int64_t context, const std::string& prompt,
                    const SamplingConfig& config) {
  std::vector<int32_t> tokens = tokenizer.EncodeWithSpecialTokens(prompt);
  // A prompt that spells out its start token, as chat templates do, does not get a second.
  if (tokens.size() > 1 && tokens[0] == tokenizer.start_of_text() && tokens[1] == tokens[0] &&
      tokenizer.Encode(prompt).size() < tokens.size()) {
    tokens.erase(tokens.begin());
  }
  // In training, a document follows the end of the one before.
  if (tokens.empty()) tokens.push_back(tokenizer.end_of_text());
  const int64_t vocab_size = model.config().vocab_size, prompt_size = std::ssize(tokens);
  for (const int32_t token : tokens) {
    if (token >= 0 && token < vocab_size) continue;
    Reject("the prompt has token {}, outside the model's vocabulary of {}", token, vocab_size);
  }

  Continuation continuation(model, std::min(context, prompt_size + config.max_tokens));
  const Random random(config.seed, "generate");
  for (int64_t i = 0; i < config.max_tokens; ++i) {
    std::vector<float> logits = continuation.Feed(std::span(tokens).last(i == 0 ? prompt_size : 1));
    logits.resize(std::min(vocab_size, tokenizer.vocab_size()));  // The rest is padding.
    // Ranks that disagreed by a rounding would stop at different times.
    const auto token = static_cast<int32_t>(
        GatherFromRanks(model.device(), SampleToken(logits, config, random.Uniform(i))).front());
    if (token == tokenizer.end_of_text() || std::ranges::count(end_tokens, token) > 0) break;
    tokens.push_back(token);
  }
  return {tokenizer.Decode(tokens), {tokens.begin() + prompt_size, tokens.end()}};
}

}  // namespace starmoe
