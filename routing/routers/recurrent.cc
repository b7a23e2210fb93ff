// RMoE's router: a token's state passes from layer to layer through one GRU that all layers share.
// Each layer feeds it a projection of the token, and reads its logits from the new state.

#include <cmath>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

Initializer KeepingVariance(int64_t inputs) {
  return Normal(1 / std::sqrt(static_cast<double>(inputs)));
}

// This is torch.nn.GRUCell.
class Gru {
 public:
  Gru(int64_t width, const Scope& scope)
      : input_(scope.Parameter("input", {3 * width, width}, KeepingVariance(width))),
        input_bias_(scope.Parameter("input_bias", {3 * width}, Constant(0))),
        hidden_(scope.Parameter("hidden", {3 * width, width}, KeepingVariance(width))),
        hidden_bias_(scope.Parameter("hidden_bias", {3 * width}, Constant(0))) {}

  Tensor operator()(const Tensor& x, const Tensor& state) const {
    const int64_t n = x.cols();
    const Tensor of_x = AddBias(Linear(x, input_), input_bias_);
    const Tensor of_state = AddBias(Linear(state, hidden_), hidden_bias_);
    const auto both = [&](int64_t first) {
      return SliceColumns(of_x, first, n) + SliceColumns(of_state, first, n);
    };
    const Tensor reset = Sigmoid(both(0)), kept = Sigmoid(both(n));
    const Tensor fresh =
        Tanh(SliceColumns(of_x, 2 * n, n) + reset * SliceColumns(of_state, 2 * n, n));
    return fresh + kept * (state - fresh);
  }

 private:
  Tensor input_, input_bias_, hidden_, hidden_bias_;
};

class RecurrentRouter final : public TopKRouter {
 public:
  RecurrentRouter(const TopKOptions& options, int64_t inner, const RouterSetup& n,
                  const Scope& scope)
      : TopKRouter(options, n, scope),
        projection_(
            scope.Parameter("state_projection", {inner, n.width}, KeepingVariance(n.width))),
        gru_(inner, scope.ForAllLayers().Child("gru")),
        readout_(scope.Parameter("readout", {n.experts, inner}, Normal(n.init_std))) {}

  bool ReadsBf16() const override { return !has_jitter(); }

  Tensor Carry(const Tokens& tokens) const override {
    const Tensor x = Linear(tokens.x, projection_);
    return gru_(x, tokens.carried ? tokens.carried : Tensor::Full(x.device(), x.shape(), 0));
  }

  Tensor Logits(const Tensor& state) const override { return Linear(state, readout_); }

  Tensor Score(const Tokens& tokens) const override {
    Tokens states = tokens;
    states.x = tokens.carried;
    return TopKRouter::Score(states);
  }

 private:
  Tensor projection_;
  Gru gru_;
  Tensor readout_;
};

struct RecurrentConfig final : TopKConfig {
  int64_t state_width = 32;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Add("state_width", state_width, "The width of the GRU. RMoE's code has 256.")
        .Between(1, 1 << 14);
  }

  int64_t WeightsPerToken(int64_t width, int64_t experts) const override {
    return state_width * (width + 6 * state_width + experts);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<RecurrentRouter>(*this, state_width, setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewRecurrentConfig() { return std::make_unique<RecurrentConfig>(); }

}  // namespace starmoe
