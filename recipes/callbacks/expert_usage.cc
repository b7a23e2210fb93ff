// Prints, for the trained model, each expert's load and the tokens that it favours.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "recipes/callbacks/registry.h"

namespace starmoe {
namespace {

using TokenCounts = std::map<int32_t, double>;

struct Usage {
  double tokens = 0;
  TokenCounts all;
  std::map<int64_t, std::vector<TokenCounts>> layers;  // For each expert, what it was sent.
};

double Total(const TokenCounts& counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0,
                         [](double sum, const auto& entry) { return sum + entry.second; });
}

// On held-out text if there is some.
Usage Observe(const PretrainTask& task, int64_t wanted_tokens) {
  const PretrainData& data = task.data();
  const TokenSource& source = data.valid.samples > 0 ? data.valid : data.train;
  Usage usage;
  for (int64_t i = 0; i < std::min(source.samples, CeilDiv(wanted_tokens, data.seq_len)); ++i) {
    const std::vector<int32_t> tokens = source.get(i, 1).inputs;
    RouteDriver driver;
    task.model().Forward(Tensor::FromInts(task.model().head().device(), tokens), data.seq_len,
                         {driver});
    for (const int32_t token : tokens) ++usage.all[token];
    usage.tokens += static_cast<double>(tokens.size());
    for (const auto& [layer, choice] : driver.choices()) {
      const std::vector<float> mask = choice.selection.mask.ToFloats();
      std::vector<TokenCounts>& experts = usage.layers[layer];
      experts.resize(choice.selection.mask.cols());
      for (size_t pair = 0; pair < mask.size(); ++pair) {
        if (mask[pair] != 0) ++experts[pair % experts.size()][tokens[pair / experts.size()]];
      }
    }
  }
  return usage;
}

// The tokens that the expert gets most beyond its overall rate, in standard deviations.
std::string Favourites(const TokenCounts& sent, const Usage& usage, const Tokenizer* tokenizer) {
  constexpr size_t kShown = 6;
  const double rate = Total(sent) / usage.tokens;
  std::vector<std::pair<double, int32_t>> ranked;
  for (const auto& [token, count] : sent) {
    const double expected = rate * usage.all.at(token);
    if (count > expected) ranked.emplace_back((count - expected) / std::sqrt(expected), token);
  }
  std::ranges::sort(ranked, std::greater());
  ranked.resize(std::min(kShown, ranked.size()));

  std::string text;
  for (const auto& [excess, token] : ranked) {
    const std::string piece = tokenizer != nullptr ? tokenizer->Decode(std::span(&token, 1)) : "";
    // As JSON, to show spaces and escape line ends.
    text += " " + (piece.empty() ? fmt::format("#{}", token)
                                 : nlohmann::json(piece).dump(
                                       -1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  return text;
}

class ExpertUsage final : public Callback {
 public:
  ExpertUsage(int64_t tokens, const CallbackContext& context)
      : tokens_(tokens), task_(context.task), results_(context.results) {}

  void OnFinish(const Progress&) override {
    constexpr double kBarLength = 16;
    const Usage usage = Observe(task_, tokens_);
    for (const auto& [layer, experts] : usage.layers) {
      std::vector<double> shares(experts.size());
      std::ranges::transform(experts, shares.begin(), Total);
      const double pairs = std::max(1.0, std::accumulate(shares.begin(), shares.end(), 0.0));
      for (double& share : shares) share /= pairs;
      fmt::print(results_,
                 "\nLayer {} on {:.0f} tokens: load entropy {:.3f}\n{:>8} {:>6}  {:16} {}\n", layer,
                 usage.tokens, LoadEntropy(shares), "expert", "load", "", "favourite tokens");
      const double largest = std::max(1e-9, std::ranges::max(shares));
      for (size_t e = 0; e < experts.size(); ++e) {
        const std::string bar(std::lround(kBarLength * shares[e] / largest), '#');
        fmt::print(results_, "{:8} {:5.1f}%  {:16}{}\n", e, 100 * shares[e], bar,
                   Favourites(experts[e], usage, task_.data().tokenizer));
      }
    }
  }

 private:
  int64_t tokens_;
  const PretrainTask& task_;
  std::FILE* results_;
};

struct ExpertUsageConfig final : CallbackConfig {
  int64_t tokens = 16384;

  void Describe(Fields& f) override {
    f.Add("tokens", tokens, "How many to route.").Between(1, 1 << 30);
  }

  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override {
    return std::make_unique<ExpertUsage>(tokens, context);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewExpertUsageConfig() {
  return std::make_unique<ExpertUsageConfig>();
}

}  // namespace starmoe
