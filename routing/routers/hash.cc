// Each token of the vocabulary has k experts, drawn once. Nothing is learned, which makes it the
// floor that a learned router should beat.

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/core/router.h"

namespace starmoe {
namespace {

class HashRouter final : public Router {
 public:
  HashRouter(const RouterSetup& n, const Scope& scope)
      : Router(n), table_(scope.State("table", {n.vocab_size, n.experts}, Normal(1))) {}

  Tensor Score(const Tokens& tokens) const override {
    return Embed(table_, tokens.sequences.ids());
  }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override {
    return {TopKMask(scores, setup().top_k), tokens.count() * setup().top_k};
  }

  Tensor Weigh(const Tensor& /*scores*/, const Selection& selection) const override {
    return selection.mask / static_cast<double>(setup().top_k);
  }

 private:
  Tensor table_;
};

struct HashConfig final : RouterConfig {
  int64_t WeightsPerToken(int64_t /*width*/, int64_t /*experts*/) const override { return 0; }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<HashRouter>(setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewHashConfig() { return std::make_unique<HashConfig>(); }

}  // namespace starmoe
