#pragma once

// T tokens, D width, E experts. Everything a router sees and returns is fp32.

#include <cstdint>
#include <memory>
#include <string>

#include "engine/io/metrics.h"
#include "engine/ops/exchange.h"
#include "engine/params/parameters.h"
#include "routing/core/routing_config.h"
#include "routing/core/tokens.h"
#include "routing/core/totals.h"

namespace starmoe {

struct Selection {
  Tensor mask;         // [T,E]: 1 where a token goes to an expert, else 0.
  int64_t most_pairs;  // A bound on the ones that is known without looking at the mask.
};

// One layer's routing of one micro-batch on this rank.
struct Routing {
  Tokens tokens;
  Tensor scores;        // [T,E]
  Selection selection;  // As the router made it.
  Plan plan;            // Of the pairs that the experts have room for.
  Tensor weights;       // [T,E]; only the planned entries are read.
  Exchange exchange;

  // Once Observe has seen it: its sums over this micro-batch and the other ranks' of the same time.
  Totals observed;
};

// Decides which experts a token visits. A router is written with the ops in engine/ops, so it needs
// no backward pass and runs on every device. Const methods may be called again on the same tokens.
class Router {
 public:
  explicit Router(const RouterSetup& setup) : setup_(setup) {}
  virtual ~Router() = default;

  const RouterSetup& setup() const { return setup_; }

  // What the other methods get as tokens.x. The experts get the original.
  virtual Tensor Input(const Tokens& tokens) const { return tokens.x; }

  // Three steps, so that a selection that is replayed still gets fresh, differentiable weights.
  virtual Tensor Score(const Tokens& tokens) const = 0;
  virtual Selection Select(const Tensor& scores, const Tokens& tokens) const = 0;
  virtual Tensor Weigh(const Tensor& scores, const Selection& selection) const = 0;

  // A scalar to add to the objective, already weighted; or {}. `so_far` totals Observe
  // over the step, up to and including routing.observed.
  virtual Tensor Loss(const Routing&, const Totals& /*so_far*/) const { return {}; }

  // Learning that is not by gradient: in training only, off the tape, and never again under
  // recompute. Only StartFrom, Adapt and the two updates may write a router's tensors. Totals cover
  // all ranks, so every replica learns the same.

  // This many times before each micro-batch is routed.
  virtual int64_t UpdatesBeforeRouting() const { return 0; }
  virtual Sums ObserveInputs(const Tokens&) const { return {}; }
  virtual void UpdateBeforeRouting(const Totals&) {}

  // Each micro-batch is observed once it is routed, and the update follows the optimizer's. `model`
  // totals all layers: state that is updated from it alone is the same in each.
  virtual Sums Observe(const Routing&) const { return {}; }
  virtual void UpdateAfterStep(const Totals& /*layer*/, const Totals& /*model*/) {}

  // Test-time adaptation: before each batch is routed, Adapt gets the total of ObserveInputs. It
  // may write only the AdaptedState, so that this can be put back; a router without any is left
  // alone.
  virtual std::vector<Tensor> AdaptedState() const { return {}; }
  virtual void Adapt(const Totals&, double /*rate*/) {}

  // On logged steps, Report turns the total of Measure over the step into metrics.
  virtual Sums Measure(const Routing&) const { return {}; }
  virtual void Report(const Totals&, Metrics&) const {}

  // If the scores outside training are x G^T, that G[E,D]; else {}.
  virtual Tensor LinearGate() const { return {}; }

  // Before training, when it replaces a router that had this LinearGate: a chance to score alike.
  virtual void StartFrom(const Tensor& /*gate*/) {}

 private:
  RouterSetup setup_;
};

// How other programs route: to the top k of a softmax, weighted by it.
struct SoftmaxTopK {
  std::string obstacle;  // Why a router does not do that; empty if it does.
  bool normalized = false;
  double weight_scale = 1;
};

// The keys under model.moe.router, for one type.
class RouterConfig {
 public:
  virtual ~RouterConfig() = default;
  virtual void Describe(Fields&) {}
  virtual std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const = 0;

  // Rules that involve the layer's keys. `f` is the section model.moe.
  virtual void Check(const RoutingConfig&, int64_t /*width*/, Fields& /*f*/) const {}

  // Tells the user of settings that are allowed but probably not meant. By default, of a balance
  // loss, which a router has to add itself.
  virtual void Advise(const RoutingConfig& layer) const;

  // Whether a token's route in evaluation is free of later tokens and of other sequences.
  virtual bool IsCausal() const { return true; }

  // With Router::LinearGate, what lets a model be exported.
  virtual SoftmaxTopK AsSoftmaxTopK() const {
    return {"it does not send each token to the top k of a softmax, weighted by that softmax"};
  }

  // The weights that multiply each token, for the count of FLOPs.
  virtual int64_t WeightsPerToken(int64_t width, int64_t experts) const { return width * experts; }
};

}  // namespace starmoe
