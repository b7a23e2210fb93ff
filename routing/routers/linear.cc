#include "engine/ops/linear.h"

#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

class LinearRouter final : public TopKRouter {
 public:
  LinearRouter(const TopKOptions& options, const RouterSetup& setup, const Scope& scope)
      : TopKRouter(options, setup, scope),
        gate_(scope.Parameter("gate", {setup.experts, setup.width}, Normal(setup.init_std))) {}

  bool ReadsBf16() const override { return !has_jitter(); }
  Tensor Logits(const Tensor& x) const override { return Linear(x, gate_); }
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

 private:
  Tensor gate_;
};

struct LinearConfig final : TopKConfig {
  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<LinearRouter>(*this, setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewLinearConfig() { return std::make_unique<LinearConfig>(); }

}  // namespace starmoe
