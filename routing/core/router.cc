#include "routing/core/router.h"

#include <fmt/format.h>

#include "engine/base/message.h"
#include "engine/ops/math.h"

namespace starmoe {

Tensor Tokens::Draw(std::string_view name, Distribution distribution, int64_t cols) const {
  const Random random(seed, fmt::format("router/{}/{}", layer, name));
  return sequences.Draw({random, distribution, first_sample}, cols);
}

Tensor Tokens::DrawForStep(std::string_view name, Distribution distribution, int64_t rows,
                           int64_t cols) const {
  const Random random(seed, fmt::format("router/{}/{}", layer, name));
  return Sequences(x.device(), std::vector<int32_t>(rows), rows)
      .Draw({random, distribution, step}, cols);
}

Routing Routing::OfRealExperts() const {
  const int64_t real = plan.row_of.cols();
  if (weights.cols() == real) return *this;
  Routing cut = *this;
  cut.scores = SliceColumns(scores, 0, real);
  cut.selection = {SliceColumns(selection.mask, 0, real), selection.most_pairs};
  cut.weights = SliceColumns(weights, 0, real);
  return cut;
}

Tensor Router::ExpertDistribution(const Tensor& scores) const { return Softmax(scores); }

void RouterConfig::Advise(const RoutingConfig& layer) const {
  const BalanceLossConfig& balance = layer.balance_loss;
  if (balance.IsOff() || balance == BalanceLossConfig()) return;
  Warn("model.moe.balance_loss has no effect, since only top-k routers use it");
}

}  // namespace starmoe
