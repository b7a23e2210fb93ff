#include "routing/core/route_driver.h"

#include <algorithm>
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

Tensor CheckedLoss(Tensor loss, const Router& router, const char* method, int64_t layer) {
  if (!loss || (loss.size() == 1 && loss.dtype() == DType::kF32)) return loss;
  Fail(ErrorCode::kInternal, "{} of the {} router in layer {} must give one number, but gave {}",
       method, router.type(), layer, ToString(loss.shape()));
}

#define STARMOE_ROUTER_LOSS(router, layer, Method, ...) \
  CheckedLoss(STARMOE_ROUTER_CALL(router, layer, Method, __VA_ARGS__), router, #Method, layer)

Tensor RealColumns(const Tensor& x, int64_t real) {
  return x.cols() == real ? x : SliceColumns(x, 0, real);
}

// Free experts have no capacity.
Tensor IdentityWeights(const RouterSetup& n, const Tensor& weights, const Tensor& mask) {
  if (n.free.identity == 0) return {};
  return Sum(SliceColumns(weights * mask, n.real_experts(), n.free.identity), 1);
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

double RouteDriver::SelectedPairs() const {
  double pairs = 0;
  for (const auto& [layer, choice] : choices_) {
    pairs += Sum(RealColumns(choice.selection.mask, choice.plan.row_of.cols())).Item();
  }
  return pairs;
}

double RouteDriver::RoutedTokens() const {
  int64_t tokens = 0;
  for (const auto& [layer, choice] : choices_) tokens += choice.selection.mask.rows();
  return static_cast<double>(tokens);
}

void RouteDriver::Forget() {
  STARMOE_CHECK(step_ == nullptr);
  choices_.clear();
  if (!carried_.empty()) carried_.erase(carried_.begin(), std::prev(carried_.end()));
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

// The next layer reads a tensor that outlasts this layer's tape. Under recompute its gradient waits
// there until this layer has run again.
Tensor RouteDriver::Carry(const Router& router, Tokens tokens) {
  const auto own = carried_.lower_bound(tokens.layer);
  if (own != carried_.begin()) tokens.carried = std::prev(own)->second;
  Tensor carried = STARMOE_ROUTER_CALL(router, tokens.layer, Carry, tokens);
  if (!carried) return {};
  Tensor& kept = carried_[tokens.layer];
  const auto gradient = kept ? kept.gradient() : std::make_shared<Gradient>(carried);
  (kept = carried.Detached()).set_gradient(gradient);
  NoteUse(carried.gradient());
  if (Tape::Current() == nullptr || !carried.gradient()) return carried;
  Tape::Current()->Push([gradient, to = carried.gradient()] {
    if (Tensor from_next_layer = gradient->Take()) to->Add(std::move(from_next_layer));
  });
  return carried;
}

RouteDriver::Choice RouteDriver::Choose(const Router& router, const Tensor& scores,
                                        const Tokens& tokens) const {
  const NoTape no_tape;
  Selection selection = STARMOE_ROUTER_CALL(router, tokens.layer, Select, scores, tokens);
  CheckShape(selection.mask, router, "Select", tokens);
  if (const auto found = recorded_.find(tokens.layer); found != recorded_.end()) {
    const auto& [recorded, is_recorded] = found->second;
    selection = {Lerp(selection.mask, recorded.mask, is_recorded),
                 std::min(scores.size(), selection.most_pairs + recorded.most_pairs)};
  }
  if (router.offered()) selection.mask = selection.mask * router.offered();
  if (interceptor_) selection = interceptor_(selection);
  if (!selection.gates.AreOf(scores, selection.mask)) selection.gates = {};
  Selection kept = tokens.training() ? WithinCapacity(router, scores, selection) : selection;
  if (interceptor_ && router.setup().capacity_factor > 0) kept = interceptor_(kept);
  const Plan plan =
      BuildPlan(RealColumns(kept.mask, router.setup().real_experts()), kept.most_pairs);
  return {selection, plan, Exchange(plan)};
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
                first_sample_,
                training ? step_->step() : 0};
  tokens.x = STARMOE_ROUTER_CALL(router, layer, Input, tokens);
  if (training && choices_.empty()) {
    all_tokens_ = std::llround(SumOverRanks(x.device(), {static_cast<double>(x.rows())})[0]);
  }
  if (training && first_pass) step_->BeforeRouting(router, tokens, all_tokens_);
  if (adaptation_rate_ > 0) Adapt(router, tokens);
  tokens.carried = Carry(router, tokens);
  if (const auto found = frozen_.find(layer); found != frozen_.end()) {
    const auto& [selection, weights, identity_weights] = found->second;
    const Plan plan = BuildPlan(selection.mask, selection.most_pairs);
    return {tokens, /*scores=*/{}, selection, plan, weights, Exchange(plan), {}, identity_weights};
  }

  Tensor scores = STARMOE_ROUTER_CALL(router, layer, Score, tokens);
  CheckShape(scores, router, "Score", tokens);
  if (router.offered()) scores = Masked(scores, router.offered());
  if (first_pass) choices_[layer] = Choose(router, scores, tokens);
  Choice& choice = choices_[layer];
  ++choice.passes;
  Selection selection = choice.selection;
  if (selection.gates.mask) selection.gates = selection.gates.OnTape(scores);
  // Recompute needs no more of the gates than this.
  choice.selection.gates = {selection.gates.rule, {}, selection.gates.mask};
  const Tensor weights = STARMOE_ROUTER_CALL(router, layer, Weigh, scores, selection);
  CheckShape(weights, router, "Weigh", tokens);
  Routing routing{tokens, scores, selection, choice.plan, weights, choice.exchange};
  routing.identity_weights = IdentityWeights(router.setup(), weights, selection.mask);
  if (watcher_) watcher_(Cast(x, DType::kF32), routing.OfRealExperts());
  if (!training) return routing;

  if (first_pass) choice.observed = step_->AfterRouting(router, routing, all_tokens_);
  routing.observed = choice.observed;
  const Tensor own_loss = STARMOE_ROUTER_LOSS(router, layer, Loss, routing, step_->SoFar(layer));
  AddLoss(layer, Plus(own_loss, ZLoss(scores, router.setup().z_loss_weight)));
  return routing;
}

Tensor RouteDriver::WeightsToUse(const Router& router, const Routing& routing) const {
  const int64_t real = routing.plan.row_of.cols();
  if (!router.HasHindsight() || step_ == nullptr || Tape::Current() == nullptr) {
    return RealColumns(routing.weights, real);
  }
  Tensor weights = routing.weights.Detached();
  weights.set_gradient(std::make_shared<Gradient>(weights));
  NoteUse(routing.weights.gradient());
  Tape::Current()->Push([&router, routing, gradient = weights.gradient(), share = share_] {
    const Tensor slopes = gradient->Take();
    if (!slopes) return;
    if (routing.weights.gradient()) routing.weights.gradient()->Add(slopes);
    Tape tape;
    const Tensor loss =
        STARMOE_ROUTER_LOSS(router, routing.tokens.layer, HindsightLoss, routing, slopes);
    if (loss) Minimize(loss, static_cast<float>(share));
    tape.Backward();
  });
  return RealColumns(weights, real);
}

void RouteDriver::AfterExperts(const Router& router, const Routing& routing,
                               const LayerExperts& experts) {
  if (step_ == nullptr) return;
  const int64_t layer = routing.tokens.layer;
  AddLoss(layer, STARMOE_ROUTER_LOSS(router, layer, ExpertLoss, routing, experts));
}

void RouteDriver::AddLoss(int64_t layer, const Tensor& loss) {
  if (!loss) return;
  Minimize(loss, static_cast<float>(share_));
  const NoTape no_tape;
  if (choices_.at(layer).passes == 1) aux_loss_ = Plus(aux_loss_, loss);
}

}  // namespace starmoe
