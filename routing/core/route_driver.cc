#include "routing/core/route_driver.h"

#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "routing/core/capacity.h"
#include "routing/core/router_call.h"

namespace starmoe {
namespace {

// Either term may be empty.
Tensor Plus(const Tensor& a, const Tensor& b) {
  if (a && b) return a + b;
  return a ? a : b;
}

// Scores, masks and weights are all fp32 [T,E].
void CheckShape(const Tensor& result, const Router& router, const char* method,
                const Tokens& tokens) {
  const Shape expected = {tokens.count(), router.setup().experts};
  if (result && result.shape() == expected && result.dtype() == DType::kF32) return;
  Fail(ErrorCode::kInternal, "{} of the {} router in layer {} must give fp32 {}, but gave {}",
       method, router.type(), tokens.layer, ToString(expected),
       result ? ToString(result.shape()) : "nothing");
}

RouteDriver::Choice Choose(const Router& router, const Tensor& scores, const Tokens& tokens,
                           const RouteDriver::Interceptor& intercept) {
  const NoTape no_tape;
  Selection selection = STARMOE_ROUTER_CALL(router, tokens.layer, Select, scores, tokens);
  CheckShape(selection.mask, router, "Select", tokens);
  if (router.offered()) selection.mask = selection.mask * router.offered();
  if (intercept) selection = intercept(selection);
  if (!selection.gates.AreOf(scores, selection.mask)) selection.gates = {};
  Selection kept = tokens.training() ? WithinCapacity(router, scores, selection) : selection;
  if (intercept && router.setup().capacity_factor > 0) kept = intercept(kept);
  const Plan plan = BuildPlan(kept.mask, kept.most_pairs);
  return {selection, plan, Exchange(plan)};
}

Tensor ZLoss(const Tensor& logits, double weight) {
  if (weight == 0) return {};
  const Tensor log_sum_exp = LogSumExp(logits);
  return weight * Mean(log_sum_exp * log_sum_exp);
}

}  // namespace

RouteDriver RouteDriver::ForAdaptation(double rate, bool contributes) {
  RouteDriver driver(Purpose::kEvaluation);
  driver.adaptation_rate_ = rate;
  driver.contributes_ = contributes;
  return driver;
}

RouteDriver RouteDriver::ForWatching(Watcher watcher) {
  RouteDriver driver(Purpose::kEvaluation);
  driver.watcher_ = std::move(watcher);
  return driver;
}

RouteDriver RouteDriver::ForReplay(std::map<int64_t, Frozen> routes) {
  RouteDriver driver(Purpose::kEvaluation);
  driver.frozen_ = std::move(routes);
  return driver;
}

double RouteDriver::SelectedPairs() const {
  double pairs = 0;
  for (const auto& [layer, choice] : choices_) pairs += Sum(choice.selection.mask).Item();
  return pairs;
}

double RouteDriver::RoutedTokens() const {
  int64_t tokens = 0;
  for (const auto& [layer, choice] : choices_) tokens += choice.selection.mask.rows();
  return static_cast<double>(tokens);
}

void RouteDriver::Adapt(Router& router, const Tokens& tokens) const {
  if (router.AdaptedState().empty()) return;
  Sums sums = STARMOE_ROUTER_CALL(router, tokens.layer, ObserveInputs, tokens);
  if (!contributes_) {
    for (auto& [name, sum] : sums) sum = 0 * sum;
  }
  const double own = contributes_ ? static_cast<double>(tokens.count()) : 0;
  const int64_t all_tokens = std::llround(SumOverRanks(tokens.x.device(), {own})[0]);
  const Totals totals = Totals{.tokens = all_tokens, .sums = sums}.OverAllRanks();
  STARMOE_ROUTER_CALL(router, tokens.layer, Adapt, totals, adaptation_rate_);
}

Routing RouteDriver::Route(int64_t layer, Router& router, const Tensor& x,
                           const Sequences& sequences) {
  const bool first_pass = !choices_.contains(layer), training = step_ != nullptr;
  const bool stays_narrow = router.ReadsBf16() && x.device().fusions().router;
  Tokens tokens{stays_narrow ? x : Cast(x, DType::kF32),
                sequences,
                purpose_,
                training ? step_->seed() : 0,
                layer,
                first_sample_};
  if (const auto found = frozen_.find(layer); found != frozen_.end()) {
    const auto& [selection, weights] = found->second;
    const Plan plan = BuildPlan(selection.mask, selection.most_pairs);
    return {tokens, /*scores=*/{}, selection, plan, weights, Exchange(plan)};
  }
  tokens.x = STARMOE_ROUTER_CALL(router, layer, Input, tokens);
  if (training && choices_.empty()) {
    all_tokens_ = std::llround(SumOverRanks(x.device(), {static_cast<double>(x.rows())})[0]);
  }
  if (training && first_pass) step_->BeforeRouting(router, tokens, all_tokens_);
  if (adaptation_rate_ > 0) Adapt(router, tokens);

  Tensor scores = STARMOE_ROUTER_CALL(router, layer, Score, tokens);
  CheckShape(scores, router, "Score", tokens);
  if (router.offered()) scores = Masked(scores, router.offered());
  if (first_pass) choices_[layer] = Choose(router, scores, tokens, interceptor_);
  Choice& choice = choices_[layer];
  Selection selection = choice.selection;
  if (selection.gates.mask) selection.gates = selection.gates.OnTape(scores);
  choice.selection.gates = {
      selection.gates.rule, {}, selection.gates.mask};  // A replay needs no more.
  const Tensor weights = STARMOE_ROUTER_CALL(router, layer, Weigh, scores, selection);
  CheckShape(weights, router, "Weigh", tokens);
  Routing routing{tokens, scores, selection, choice.plan, weights, choice.exchange};
  if (watcher_) watcher_(Cast(x, DType::kF32), routing);
  if (!training) return routing;

  if (first_pass) choice.observed = step_->AfterRouting(router, routing, all_tokens_);
  routing.observed = choice.observed;
  const Tensor own_loss = STARMOE_ROUTER_CALL(router, layer, Loss, routing, step_->SoFar(layer));
  const Tensor loss = Plus(own_loss, ZLoss(scores, router.setup().z_loss_weight));
  if (loss) Minimize(loss, static_cast<float>(share_));
  const NoTape no_tape;
  if (first_pass) aux_loss_ = Plus(aux_loss_, loss);
  return routing;
}

}  // namespace starmoe
