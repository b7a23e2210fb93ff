// Tutel's cosine router: the logits are the cosines between a projection of the token and each
// expert's centroid, times a learned scale.

#include <cmath>
#include <numbers>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "routing/routers/top_k.h"

namespace starmoe {
namespace {

class CosineRouter final : public TopKRouter {
 public:
  CosineRouter(const TopKOptions& options, int64_t inner, const RouterSetup& n, const Scope& scope)
      : TopKRouter(options, n, scope),
        projection_(scope.Parameter("projection", {inner, n.width}, Normal(n.init_std))),
        offset_(scope.Parameter("offset", {inner}, Constant(0))),
        centroids_(scope.Parameter("centroids", {n.experts, inner}, Normal(0.01))),
        log_scale_(scope.Parameter("log_scale", {1}, Constant(std::numbers::ln2_v<float>))) {}

  Tensor Logits(const Tensor& x) const override {
    const Tensor cosines = Cosines(Linear(x, projection_) + offset_, centroids_);
    return cosines * Exp(Minimum(log_scale_, std::log(100.0)));
  }

 private:
  Tensor projection_, offset_, centroids_, log_scale_;
};

struct CosineConfig final : TopKConfig {
  int64_t projection_width = 256;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Add("projection_width", projection_width, "The width at which cosines are taken.")
        .Between(1, 1 << 16);
  }

  int64_t WeightsPerToken(int64_t width, int64_t experts) const override {
    return projection_width * (width + experts);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<CosineRouter>(*this, projection_width, setup, scope);
  }
};

}  // namespace

std::unique_ptr<RouterConfig> NewCosineConfig() { return std::make_unique<CosineConfig>(); }

}  // namespace starmoe
