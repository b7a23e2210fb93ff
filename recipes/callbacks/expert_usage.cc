// Prints, for the trained model, each expert's load and the tokens that it favours.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"

namespace starmoe {
namespace {

using TokenCounts = std::map<int32_t, double>;

// The tokens that one layer saw.
struct Usage {
  TokenCounts all;
  std::vector<TokenCounts> experts;  // What each expert was sent.
};

double Total(const TokenCounts& counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0,
                         [](double sum, const auto& entry) { return sum + entry.second; });
}

std::map<int64_t, Usage> Observe(const ModelTask& task, int64_t tokens) {
  std::map<int64_t, Usage> layers;
  VisitHeldOutRoutes(task, tokens, [&](int64_t layer, const TokenBatch& sequence, auto mask) {
    Usage& usage = layers[layer];
    const size_t experts = mask.size() / sequence.inputs.size();
    usage.experts.resize(experts);
    for (const int32_t token : sequence.inputs) ++usage.all[token];
    for (size_t pair = 0; pair < mask.size(); ++pair) {
      if (mask[pair] != 0) ++usage.experts[pair % experts][sequence.inputs[pair / experts]];
    }
  });
  return layers;
}

// The tokens that the expert gets most beyond its overall rate, in standard deviations.
std::string Favourites(const TokenCounts& sent, const Usage& usage, const Tokenizer* tokenizer) {
  constexpr size_t kShown = 6;
  const double rate = Total(sent) / Total(usage.all);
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
    // JSON shows spaces and escapes line ends.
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
    for (const auto& [layer, usage] : Observe(task_, tokens_)) {
      const std::vector<TokenCounts>& experts = usage.experts;
      std::vector<double> shares(experts.size());
      std::ranges::transform(experts, shares.begin(), Total);
      const double pairs = std::max(1.0, std::accumulate(shares.begin(), shares.end(), 0.0));
      for (double& share : shares) share /= pairs;
      fmt::print(results_,
                 "\nLayer {} on {:.0f} tokens: load entropy {:.3f}\n{:>8} {:>6}  {:16} {}\n", layer,
                 Total(usage.all), LoadEntropy(shares), "expert", "load", "", "favourite tokens");
      const double largest = std::max(1e-9, std::ranges::max(shares));
      for (size_t e = 0; e < experts.size(); ++e) {
        const std::string bar(std::lround(kBarLength * shares[e] / largest), '#');
        fmt::print(results_, "{:8} {:5.1f}%  {:16}{}\n", e, 100 * shares[e], bar,
                   Favourites(experts[e], usage, task_.tokenizer()));
      }
    }
  }

 private:
  int64_t tokens_;
  const ModelTask& task_;
  std::FILE* results_;
};

struct ExpertUsageConfig final : CallbackConfig {
  int64_t tokens = 16384;

  void Describe(Fields& f) override {
    f.Add("tokens", tokens, "How many held-out tokens to route.").Between(1, 1 << 30);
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
