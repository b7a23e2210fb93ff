#pragma once

// In shapes, T counts tokens, D is the width and E counts experts. A router works in fp32 alone.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/io/metrics.h"
#include "engine/ops/exchange.h"
#include "engine/ops/gates.h"
#include "engine/ops/sequences.h"
#include "engine/params/parameters.h"
#include "routing/core/routing_config.h"
#include "routing/core/totals.h"

namespace starmoe {

enum class Purpose { kTraining, kEvaluation, kGeneration };

// What a router is shown: the T tokens of a pass, without padding.
struct Tokens {
  Tensor x;  // [T,D]; fp32 unless the router ReadsBf16.
  Sequences sequences;
  Purpose purpose;

  // Random draws depend on these three, and on a token's place in its sequence.
  uint64_t seed;
  int64_t layer;
  int64_t first_sample;

  int64_t step = 0;     // The optimizer step, from 1; 0 outside training.
  Tensor carried = {};  // See Router::Carry.

  int64_t count() const { return x.rows(); }
  bool training() const { return purpose == Purpose::kTraining; }

  // Draws [T, cols] values. A name repeats its draws, also under recompute and after a resume.
  Tensor Draw(std::string_view name, Distribution distribution, int64_t cols) const;

  // Draws values that belong to no token. All ranks and micro-batches of a step get the same.
  Tensor DrawForStep(std::string_view name, Distribution distribution, int64_t rows,
                     int64_t cols) const;
};

struct Selection {
  Tensor mask;         // [T,E]: 1 where a token goes to an expert, else 0.
  int64_t most_pairs;  // An upper bound on the mask's ones, known without reading the mask.

  // What a fused selection found on the way. It is valid only where it AreOf the scores and the
  // mask.
  SoftmaxGates gates = {};
};

// One layer's routing of one micro-batch on this rank.
struct Routing {
  Tokens tokens;
  Tensor scores;        // [T,E]
  Selection selection;  // The router's own choice, before any capacity limit.
  Plan plan;            // The pairs of a token and a real expert that fit, sorted by expert.
  Tensor weights;       // [T,E]; only the planned entries are read.
  Exchange exchange;

  // The sums that Router::Observe gave for this micro-batch, added over all ranks.
  Totals observed;

  Tensor identity_weights = {};  // [T,1]: the selected identity experts' total; empty without any.

  // The same without the columns of free experts, as the layer and any watcher see it.
  Routing OfRealExperts() const;
};

// A layer's real experts, as a router's loss sees them. Results are fp32, and their gradients reach
// the experts, on whichever rank those are. Every rank must make the same calls.
class LayerExperts {
 public:
  virtual ~LayerExperts() = default;

  // [T,D]: each token's sum of weights[T,E] times the outputs of the experts that it visited.
  virtual Tensor Outputs(const Tensor& weights) const = 0;

  // [E * n, W]: each expert's first matrix (its gate's, if it is gated) times each row of x[n,D],
  // by expert. With the identity for x, it gives those weights themselves, transposed.
  virtual Tensor Project(const Tensor& x) const = 0;
};

// Decides which experts a token visits. A router is written with the ops in engine/ops, so it needs
// no backward pass and runs on every device. Const methods may be called again on the same tokens.
class Router {
 public:
  explicit Router(const RouterSetup& setup) : setup_(setup) {}
  virtual ~Router() = default;

  const RouterSetup& setup() const { return setup_; }

  // The name that recipes know it by.
  const std::string& type() const { return type_; }
  void set_type(std::string type) { type_ = std::move(type); }

  // The tensors that the recipe has frozen. Whatever an update writes to them is undone.
  const std::vector<Tensor>& frozen() const { return frozen_; }
  void set_frozen(std::vector<Tensor> frozen) { frozen_ = std::move(frozen); }

  // [E]: 0 for an expert that is left out, else 1; empty if none is. Such an expert's scores are
  // Masked before Select sees them, and it is struck from the selection.
  const Tensor& offered() const { return offered_; }
  void set_offered(Tensor offered) { offered_ = std::move(offered); }

  // A router that uses tokens.x only in Linear(x, ...) and HebbianSums can take it in bf16. That
  // saves a copy, and the arithmetic is still fp32.
  virtual bool ReadsBf16() const { return false; }

  // Returns what the other methods see as tokens.x. The experts still get the original.
  virtual Tensor Input(const Tokens& tokens) const { return tokens.x; }

  // Returns a [T,C] tensor that goes on to the next layer with experts, or {} for none. Here
  // tokens.carried is the one from the layer before, or {}; the methods below see this layer's.
  virtual Tensor Carry(const Tokens&) const { return {}; }

  // Routing takes three steps, so that a replayed selection still gets differentiable weights.
  virtual Tensor Score(const Tokens& tokens) const = 0;
  virtual Selection Select(const Tensor& scores, const Tokens& tokens) const = 0;
  virtual Tensor Weigh(const Tensor& scores, const Selection& selection) const = 0;

  // Returns a scalar to add to the objective, already weighted, or {} for none. `so_far` totals
  // Observe over the step, up to and including this micro-batch.
  virtual Tensor Loss(const Routing&, const Totals& /*so_far*/) const { return {}; }

  // A further loss, for which the experts have run.
  virtual Tensor ExpertLoss(const Routing&, const LayerExperts&) const { return {}; }

  // A further loss that is computed in backward, if the router HasHindsight. slopes[T,E] is the
  // derivative of the rest of the model's objective by each weight, and 0 where no expert ran. It
  // trains the router, but is not logged.
  virtual bool HasHindsight() const { return false; }
  virtual Tensor HindsightLoss(const Routing&, const Tensor& /*slopes*/) const { return {}; }

  // The methods below learn without gradients: in training only, off the tape, and never again
  // under recompute. Only StartFrom, Adapt, Calibrate and the updates may write a router's tensors.
  // Totals cover all ranks, so every replica learns the same.

  // Before a run's very first micro-batch is routed, the update gets the total of these sums, if
  // there are any.
  virtual Sums ObserveFirstInputs(const Tokens&) const { return {}; }
  virtual void UpdateFromFirstInputs(const Totals&) {}

  // Before each micro-batch is routed, ObserveInputs and then its update run this many times.
  virtual int64_t UpdatesBeforeRouting() const { return 0; }
  virtual Sums ObserveInputs(const Tokens&) const { return {}; }
  virtual void UpdateBeforeRouting(const Totals&) {}

  // Observe sees each routed micro-batch, and the update follows the optimizer's step. `model`
  // totals all layers, so state that is updated from it alone is the same in each layer. It lacks
  // any sum whose shape differs between layers, as they may have different numbers of experts.
  virtual Sums Observe(const Routing&) const { return {}; }
  virtual void UpdateAfterStep(const Totals& /*layer*/, const Totals& /*model*/) {}

  // In test-time adaptation, Adapt gets the total of ObserveInputs before each batch is routed. It
  // may write only the AdaptedState, which is restored afterwards. A router without any is skipped.
  virtual std::vector<Tensor> AdaptedState() const { return {}; }
  virtual void Adapt(const Totals&, double /*rate*/) {}

  // After pruning or merging, a router whose config HasCutoffs gets the total of Observe over some
  // data, in evaluation. It sets its cut-offs anew, so that tokens still visit k experts.
  virtual void Calibrate(const Totals&) {}

  // On logged steps, Report turns the total of Measure over the step into metrics.
  virtual Sums Measure(const Routing&) const { return {}; }
  virtual void Report(const Totals&, Metrics&) const {}

  // Turns scores into each token's distribution over the experts, for the logged margin and
  // entropy.
  virtual Tensor ExpertDistribution(const Tensor& scores) const;

  // Returns the gate G[E,D] if the scores outside training are x G^T, before any logit_bias, and
  // otherwise {}.
  virtual Tensor LinearGate() const { return {}; }

  // Lets a new router start with the scores of the one it replaces, whose LinearGate was `gate`.
  virtual void StartFrom(const Tensor& /*gate*/) {}

 private:
  RouterSetup setup_;
  std::string type_;
  std::vector<Tensor> frozen_;
  Tensor offered_;
};

// The routing that other programs support: the top k of a softmax, weighted by that softmax.
struct SoftmaxTopK {
  std::string obstacle;  // Why a router does not route in this way; empty if it does.
  bool normalized = false;
  double weight_scale = 1;

  // Any further keys that a `linear` router needs to route alike, such as `score: sigmoid`.
  ConfigNode variations = {.kind = ConfigNode::Kind::kMap};
};

// The recipe keys under model.moe.router, for one type of router.
class RouterConfig {
 public:
  virtual ~RouterConfig() = default;
  virtual void Describe(Fields&) {}
  virtual std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const = 0;

  // Fills in the defaults that depend on the layer's keys. The run's recipe then records them.
  virtual void Settle(const RoutingConfig&) {}

  // Checks the rules that involve the layer's keys. `f` is the section model.moe.
  virtual void Check(const RoutingConfig&, int64_t /*width*/, Fields& /*f*/) const {}

  // Warns of settings that are allowed but probably not meant. The default warns of a balance loss,
  // which has no effect unless the router adds it.
  virtual void Advise(const RoutingConfig& layer) const;

  // Whether a token's route in evaluation is independent of later tokens and other sequences. A
  // router that says so is still tried.
  virtual bool IsCausal() const { return true; }

  // Whether a token's route in training depends on which other tokens share its rank.
  virtual bool DependsOnRanks() const { return false; }

  // Describes the routing for export, which also needs Router::LinearGate.
  virtual SoftmaxTopK AsSoftmaxTopK() const {
    return {"it does not send each token to the top k of a softmax, weighted by that softmax"};
  }

  virtual FreeExperts Free() const { return {}; }
  virtual bool HasCutoffs() const { return false; }  // See Router::Calibrate.

  // The experts form this many equal, consecutive groups, which pruning and merging keep equal.
  virtual int64_t ExpertGroups() const { return 1; }

  // Counts the weights that multiply each token, for the estimate of FLOPs.
  virtual int64_t WeightsPerToken(int64_t width, int64_t experts) const { return width * experts; }
};

}  // namespace starmoe
