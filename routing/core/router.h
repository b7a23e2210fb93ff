#pragma once

// T tokens, D width, E experts. Everything a router sees and returns is fp32.

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/config/fields.h"
#include "engine/io/metrics.h"
#include "engine/ops/dispatch.h"
#include "engine/params/parameters.h"
#include "routing/core/auxiliary_losses.h"

namespace starmoe {

struct Selection {
  Tensor mask;         // [T,E]: 1 where a token goes to an expert, else 0.
  int64_t most_pairs;  // A bound on the ones that is known without looking at the mask.
};

// One layer's routing of one micro-batch.
struct Routing {
  Tensor x;       // [T,D]
  Tensor scores;  // [T,E]
  Selection selection;
  Plan plan;
  Tensor weights;  // [T,E]; only the selected entries are read.
};

// Statistics that add up over micro-batches and ranks.
using Sums = std::vector<Tensor>;

// What a set of sums covers.
struct Observed {
  int64_t tokens;
  int64_t step;  // From 1.
};

// Decides which experts a token visits. A router is written with the ops in engine/ops, so it needs
// no backward pass and runs on every device. Const methods may be called again on the same tokens.
class Router {
 public:
  virtual ~Router() = default;

  // Three steps, so that a selection that is replayed still gets fresh, differentiable weights.
  virtual Tensor Score(const Tensor& x) const = 0;
  virtual Selection Select(const Tensor& scores) const = 0;
  virtual Tensor Weigh(const Tensor& scores, const Selection& selection) const = 0;

  // A scalar to add to the objective, already weighted; or an empty tensor.
  virtual Tensor Loss(const Routing&) const { return {}; }

  // Learning that is not by gradient. Before a training micro-batch is first routed, Observe and
  // Update run this many times, off the tape. Nothing else may write a router's state.
  virtual int64_t UpdatesBeforeRouting() const { return 0; }
  virtual Sums Observe(const Tensor& /*x*/) const { return {}; }
  virtual void Update(const Sums&, const Observed&) {}

  // On logged steps, Report turns the total of Measure over the step into metrics.
  virtual Sums Measure(const Routing&) const { return {}; }
  virtual void Report(const Sums&, const Observed&, Metrics&) const {}
};

// What the layer tells its router.
struct RouterSetup {
  int64_t width;
  int64_t experts;
  int64_t top_k;
  double init_std;
  AuxiliaryLosses losses;
};

// The keys under model.moe.router, for one type.
class RouterConfig {
 public:
  virtual ~RouterConfig() = default;
  virtual void Describe(Fields& f) = 0;
  virtual std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const = 0;

  // Tells the user of settings that are allowed but probably not meant.
  virtual void Advise(int64_t /*top_k*/) const {}
};

}  // namespace starmoe
