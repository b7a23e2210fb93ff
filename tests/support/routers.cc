#include "tests/support/routers.h"

#include <algorithm>
#include <set>

#include "engine/ops/math.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

Sequences SequencesOf(int64_t tokens, std::vector<int64_t> lengths) {
  if (lengths.empty()) lengths = {tokens};
  const int64_t rows_each = std::ranges::max(lengths);
  std::vector<int32_t> ids(rows_each * lengths.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int32_t>(i % 400);
  return {CpuDevice(), ids, rows_each, lengths};
}

}  // namespace

std::vector<RouterCase> RouterCases() {
  const std::set<std::string> straight_through_types = {"dynmoe"};
  std::vector<RouterCase> cases;
  for (const auto& [name, new_config] : RouterTypes()) {
    cases.push_back(
        {name, {"model.moe.router.type=" + name}, straight_through_types.contains(name)});
  }
  const auto add = [&](const char* name, const char* moe, bool straight_through = false) {
    cases.push_back({name, {fmt::format("model.moe={{{}}}", moe)}, straight_through});
  };
  add("sigmoid_bias_groups",
      "balance_loss: {type: sequence, weight: 0.3}, router: {type: linear, score: sigmoid, "
      "normalize_weights: true, weight_scale: 2.5, bias_rate: 0.01, groups: 2, top_groups: 1}");
  add("noise_and_priority",
      "capacity_factor: 0.9, drop_order: batch_priority, balance_loss: {type: load_importance, "
      "weight: 0.3}, router: {type: cosine, projection_width: 8, noise: 2}");
  add("star_per_step",
      "balance_loss: {type: global, weight: 0.3}, router: {update: per_step, gha_iterations: 2, "
      "mix: fixed, jitter: 0.1}");
  add("star_basis_only",
      "capacity_factor: 1, balance_loss: {type: gshard, weight: 0.3}, router: {interpolate: false, "
      "score: sigmoid}");
  add("straight_through",
      "balance_loss: {weight: 0.3}, router: {straight_through: true, gha_final_rate: 0.001}", true);
  add("non_causal", "router: {type: expert_choice, evaluation: non_causal}");
  add("remoe_strong",
      "capacity_factor: 1, drop_order: position, router: {type: remoe, l1_start: 0.1}");
  add("dynmoe_adapting", "router: {type: dynmoe, initial_experts: 2, adapt_every: 4}", true);
  // The resume test stops among the steps that this one watches.
  add("dynmoe_watching", "router: {type: dynmoe, initial_experts: 2, adapt_every: 12}", true);
  add("quantiles_and_free_experts",
      "router: {type: linear, quantile_balancing: true, identity_experts: 1, zero_experts: 1}");
  add("gate_losses", "router: {orthogonality_weight: 0.5, erc_weight: 0.1}");
  add("threshold_warmed_up", "router: {type: threshold, warmup_steps: 2}");
  return cases;
}

Overrides WithEveryRouter::With(const Overrides& more) {
  Overrides all = GetParam().overrides;
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

LoneRouter::LoneRouter(const Overrides& overrides) : parameters(CpuDevice(), Precision::kBf16) {
  Overrides all = {"model={heads: 1, kv_heads: 1, head_dim: 2}"};
  all.insert(all.end(), overrides.begin(), overrides.end());
  const ModelConfig model = TinyRecipe(all).model;
  RouterSetup setup = {model.moe, model.width, model.vocab_size, model.init_std,
                       model.moe.router->Free()};
  setup.experts += setup.free.count();
  router = model.moe.router->NewRouter(setup, Scope(parameters));
  parameters.Allocate(Parameters::Use::kTraining);
  parameters.Initialize(0);
}

Routing LoneRouter::Route(const Tensor& x, const std::vector<int64_t>& lengths) {
  if (!routes_) routes_ = std::make_unique<RouteStep>(0, step, reported);
  sequences_ = std::make_unique<Sequences>(SequencesOf(x.rows(), lengths));
  driver_ = std::make_unique<RouteDriver>(*routes_, samples_, 1);
  samples_ += sequences_->count();
  return Replay(x);
}

Routing LoneRouter::Replay(const Tensor& x) { return driver_->Route(0, *router, x, *sequences_); }

Metrics LoneRouter::FinishStep() {
  Metrics metrics;
  routes_->UpdateRouters();
  routes_->Report(metrics);
  routes_.reset();
  ++step;
  return metrics;
}

Routing LoneRouter::Evaluate(const Tensor& x, RouteDriver driver) const {
  return driver.Route(0, *router, x, SequencesOf(x.rows(), {}));
}

void MakeGateTheIdentity(const LoneRouter& lone) {
  lone.Stored("gate").Assign(Identity(CpuDevice(), lone.router->setup().experts));
}

Tensor Matrix(int64_t cols, const std::vector<float>& values) {
  return Tensor::FromFloats(CpuDevice(), {std::ssize(values) / cols, cols}, values);
}

std::vector<float> Planned(const Plan& plan) {
  std::vector<float> planned;
  for (const int32_t row : plan.row_of.ToInts()) planned.push_back(row >= 0 ? 1 : 0);
  return planned;
}

}  // namespace starmoe
