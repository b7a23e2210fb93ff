#include "recipes/selftest/router_contract.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/config/yaml.h"
#include "engine/ops/math.h"
#include "engine/ops/stopped_values.h"
#include "engine/tensor/tape.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

constexpr int64_t kSequences = 2, kLength = 8;

using Values = std::map<std::string, std::vector<float>>;

// A router alone, with random weights, in training.
class TriedRouter {
 public:
  TriedRouter(const ModelConfig& model, Device& device, uint64_t seed = 0)
      : parameters(device, Precision::kFp32),
        router(MoeLayer::NewRouter(model.moe.OfLayer(model.moe.layers[0]), model.vocab_size,
                                   Scope(parameters))) {
    parameters.Allocate(Parameters::Use::kTraining);
    parameters.Initialize(seed);
    ScatterWeights(parameters, seed);
  }

  Tokens Batch(uint64_t seed, int64_t padding = 0) const {
    return TrialBatch(router->setup(), kSequences, kLength, seed).On(parameters.device(), padding);
  }

  // Starts a step of one micro-batch. Routing it again is what recompute does.
  Routing Begin(int64_t step, const Tokens& tokens) {
    step_ = std::make_unique<RouteStep>(/*seed=*/0, step, /*reported=*/true);
    driver_ = std::make_unique<RouteDriver>(*step_, step * kSequences, /*share=*/1);
    return Again(tokens);
  }

  Routing Again(const Tokens& tokens) {
    return driver_->Route(0, *router, tokens.x, tokens.sequences);
  }

  Tensor Loss(const Routing& routing) const { return router->Loss(routing, step_->SoFar(0)); }

  Values Outputs(const Routing& routing) const {
    const Tensor loss = Loss(routing);
    return {{"the scores", routing.scores.ToFloats()},
            {"the selection", routing.selection.mask.ToFloats()},
            {"the weights", (routing.weights * routing.selection.mask).ToFloats()},
            {"the loss", {loss ? loss.Item() : 0}}};
  }

  Values Tensors() const {
    Values tensors;
    for (const auto& member : parameters.declared())
      tensors[member.info.name] = member.value.ToFloats();
    return tensors;
  }

  // Takes whole steps, with no optimizer. Returns the last one's outputs, and the tensors after it.
  Values Train(int64_t first, int64_t last, int64_t padding = 0) {
    Values values;
    for (int64_t step = first; step <= last; ++step) {
      values = Outputs(Begin(step, Batch(step, padding)));
      step_->UpdateRouters();
      Metrics unused;
      step_->Report(unused);
    }
    values.merge(Tensors());
    return values;
  }

  Parameters parameters;
  std::unique_ptr<Router> router;

 private:
  std::unique_ptr<RouteStep> step_;
  std::unique_ptr<RouteDriver> driver_;
};

CaseResult Passed() { return {true, 0, ""}; }
CaseResult Failed(const std::string& detail) { return {false, HUGE_VAL, detail}; }

// The distance between two vectors, over `share` of the longer one's length plus `slack`.
double ErrorOf(std::span<const float> a, std::span<const float> b, double share, double slack = 0) {
  double gap = 0, of_a = 0, of_b = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    gap += std::pow(double{a[i]} - b[i], 2);
    of_a += std::pow(a[i], 2);
    of_b += std::pow(b[i], 2);
  }
  if (gap == 0) return 0;
  const double error = std::sqrt(gap) / (share * std::sqrt(std::max(of_a, of_b)) + slack);
  return std::isnan(error) ? HUGE_VAL : error;
}

// A `share` of 0 asks for the same bits. `fault` follows the name of what differs.
CaseResult Compare(const Values& actual, const Values& expected, double share, const char* fault) {
  CaseResult result = Passed();
  for (const auto& [name, values] : expected) {
    result.error = std::max(result.error, ErrorOf(actual.at(name), values, share));
    if (result.error > 1) return {false, result.error, fmt::format("{} {}", name, fault)};
  }
  return result;
}

enum class Objective { kWeights, kLoss };

// The gradients of a random weighing of the gates, or of the router's own loss, with the selection
// held fixed.
class Differentiation {
 public:
  Differentiation(const ModelConfig& model, Device& device, Objective objective, uint64_t seed)
      : tried_(model, device, seed), tokens_(tried_.Batch(seed)), objective_(objective) {
    const Routing first = tried_.Begin(1, tokens_);
    direction_ = first.tokens.Draw("direction", Distribution::kNormal, first.scores.cols());
    tokens_.x.set_gradient(std::make_shared<Gradient>(tokens_.x));
    inputs_["the tokens"] = tokens_.x;
    for (const auto& member : tried_.parameters.declared()) {
      if (member.info.trains()) inputs_[member.info.name] = member.value;
    }
  }

  // The driver adds the loss and the z-loss to the objective, so the weights' part is a difference.
  Values Gradients() {
    Values with = Backward(1);
    for (const auto& [name, without] : Backward(0)) {
      std::ranges::transform(with[name], without, with[name].begin(), std::minus());
    }
    return with;
  }

  CaseResult CheckSlopes() {
    constexpr float kStep = 0x1p-8F;
    constexpr int64_t kMostElements = 48;
    const Values gradients = Gradients();
    StoppedValues stopped;
    // What fp32's rounding of the objective's terms does to a slope.
    const Tensor terms = Terms();
    const double noise = 0x1p-20 * std::sqrt(Sum(terms * terms).Item()) / kStep;
    CaseResult result = Passed();
    for (const auto& [name, input] : inputs_) {
      std::vector<float> values = input.ToFloats(), slopes, expected;
      const auto at = [&, &input = input](int64_t i, float shift) {
        const float centre = std::exchange(values[i], values[i] + shift);
        input.Upload(values);
        stopped.StartPass();
        const float objective = Sum(Terms()).Item();
        values[i] = centre;
        input.Upload(values);
        return objective;
      };
      // An odd stride visits every column.
      for (int64_t i = 0; i < input.size(); i += (input.size() / kMostElements) | 1) {
        slopes.push_back((at(i, kStep) - at(i, -kStep)) / (2 * kStep));
        expected.push_back(gradients.at(name)[i]);
      }
      const double error = ErrorOf(slopes, expected, 5e-3, noise * std::sqrt(slopes.size()));
      result.error = std::max(result.error, error);
      if (error <= 1) continue;
      return {false, error,
              fmt::format("the gradient of its {} for {} is not their slope. Slice, Largest, "
                          "SumWithinEach, Assign and ToFloats pass no gradient on; write "
                          "StopGradient where that is meant",
                          objective_ == Objective::kWeights ? "weights" : "loss terms", name)};
    }
    return result;
  }

 private:
  Tensor Terms() {
    const Routing routing = tried_.Again(tokens_);
    if (objective_ == Objective::kWeights)
      return routing.weights * routing.selection.mask * direction_;
    const Tensor loss = tried_.Loss(routing);
    return loss ? loss : Tensor::Full(tokens_.x.device(), {1}, 0);
  }

  Values Backward(float weight) {
    {
      Tape tape;
      Minimize(Terms(), weight);
      tape.Backward();
    }
    Values gradients;
    for (const auto& [name, input] : inputs_) {
      const Tensor gradient = input.gradient()->Take();
      gradients[name] = gradient ? gradient.ToFloats() : std::vector<float>(input.size());
    }
    return gradients;
  }

  TriedRouter tried_;
  Tokens tokens_;
  Objective objective_;
  Tensor direction_;
  std::map<std::string, Tensor> inputs_;
};

// A step may cross a kink, as of ReLU. That depends on the seed, and a lost gradient does not.
CaseResult FiniteDifferences(const ModelConfig& model, Device& device) {
  CaseResult worst = Passed();
  for (const Objective objective : {Objective::kWeights, Objective::kLoss}) {
    CaseResult result{false};
    for (uint64_t seed = 0; seed < 3 && !result.passed; ++seed) {
      result = Differentiation(model, device, objective, seed).CheckSlopes();
    }
    if (result.error > worst.error) worst = result;
  }
  return worst;
}

CaseResult Learning(const ModelConfig& model, Device& device) {
  const Values of_loss = Differentiation(model, device, Objective::kLoss, 0).Gradients();
  const auto is_zero = [](const std::vector<float>& all) {
    return std::ranges::count(all, 0) == std::ssize(all);
  };
  for (const auto& [name, values] :
       Differentiation(model, device, Objective::kWeights, 0).Gradients()) {
    if (name == "the tokens" || !is_zero(values) || !is_zero(of_loss.at(name))) continue;
    return Failed(name + " is trained, but gets a gradient from neither the weights nor the loss");
  }
  return Passed();
}

CaseResult SelectionBounds(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  Tokens tokens = tried.Batch(0);
  for (const Purpose purpose : {Purpose::kTraining, Purpose::kEvaluation, Purpose::kGeneration}) {
    tokens.purpose = purpose;
    const Selection selection = tried.router->Select(tried.router->Score(tokens), tokens);
    const std::vector<float> mask = selection.mask.ToFloats();
    const int64_t ones = std::ranges::count(mask, 1);
    if (ones + std::ranges::count(mask, 0) != std::ssize(mask))
      return Failed("its mask is not all 0 and 1");
    if (ones <= selection.most_pairs) continue;
    return Failed(
        fmt::format("it selects {} pairs, but bounds them by {}", ones, selection.most_pairs));
  }
  return Passed();
}

CaseResult State(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  const Tokens tokens = tried.Batch(0);
  tried.Begin(1, tokens);
  const Values before = tried.Tensors();
  const Routing routing = tried.Again(tokens);
  Router& router = *tried.router;
  router.Select(routing.scores, routing.tokens);
  router.ObserveInputs(routing.tokens);
  router.Observe(routing);
  router.Measure(routing);
  for (RouteDriver driver : {RouteDriver::ForEvaluation(), RouteDriver::ForGeneration()}) {
    driver.Route(0, router, tokens.x, tokens.sequences);
  }
  return Compare(
      tried.Tensors(), before, 0,
      "is written in a const method; return sums from Observe, and write it in an update");
}

CaseResult Recomputation(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  const Tokens tokens = tried.Batch(0);
  const Values first = tried.Outputs(tried.Begin(1, tokens));
  return Compare(
      tried.Outputs(tried.Again(tokens)), first, 0,
      "changed when the same tokens came again; take noise from tokens.Draw, and keep no "
      "state in a const method");
}

CaseResult Resuming(const ModelConfig& model, Device& device) {
  TriedRouter unbroken(model, device), resumed(model, device, /*seed=*/1);
  const Values saved = unbroken.Train(1, 3);
  for (const auto& member : resumed.parameters.declared())
    member.value.Upload(saved.at(member.info.name));
  return Compare(resumed.Train(4, 6), unbroken.Train(4, 6), 0,
                 "changed after a resume; keep whatever changes in a scope.State");
}

CaseResult Padding(const ModelConfig& model, Device& device) {
  return Compare(TriedRouter(model, device).Train(1, 2, /*padding=*/24),
                 TriedRouter(model, device).Train(1, 2, /*padding=*/1), 1e-5,
                 "changed with the padding");
}

// Ranks add up their statistics, so a batch that holds every sequence twice must give twice each.
CaseResult Ranks(const ModelConfig& model, Device& device) {
  const TriedRouter tried(model, device);
  Router& router = *tried.router;
  const auto sums_of = [&](const TrialBatch& batch, double factor) {
    const Tokens tokens = batch.On(device);
    const Routing routing =
        RouteDriver::ForEvaluation().Route(0, router, tokens.x, tokens.sequences);
    Values values;
    for (const Sums& sums : {router.ObserveFirstInputs(tokens), router.ObserveInputs(tokens),
                             router.Observe(routing)}) {
      for (const auto& [name, sum] : sums)
        values["the statistic " + name] = (factor * sum).ToFloats();
    }
    return values;
  };
  const TrialBatch once(router.setup(), kSequences, kLength);
  TrialBatch twice = once;
  twice.ids.insert(twice.ids.end(), once.ids.begin(), once.ids.end());
  twice.x.insert(twice.x.end(), once.x.begin(), once.x.end());
  return Compare(sums_of(twice, 1), sums_of(once, 2), 1e-4,
                 "is not a sum over tokens, so it would depend on the ranks and micro-batches");
}

CaseResult Causality(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  tried.Train(1, 3);
  if (!model.moe.router->IsCausal() || !LooksAhead(*tried.router, device)) return Passed();
  return Failed(
      "in evaluation a token's route depends on later tokens or other sequences, but its "
      "config's IsCausal says that it does not");
}

CaseResult Export(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  tried.Train(1, 3);
  const SoftmaxTopK rule = model.moe.router->AsSoftmaxTopK();
  if (!rule.obstacle.empty() || !tried.router->LinearGate()) return Passed();
  const std::string difference = DifferenceFrom(rule, *tried.router, device);
  return difference.empty() ? Passed() : Failed(difference);
}

}  // namespace

std::vector<SelftestCase> RouterContractCases(const ModelConfig& model) {
  if (model.moe.layers.empty()) Reject("a dense model has no router to check");
  using Check = CaseResult (*)(const ModelConfig&, Device&);
  std::vector<SelftestCase> cases;
  for (const auto& [name, check] : std::initializer_list<std::pair<const char*, Check>>{
           {"Selection", SelectionBounds},
           {"FiniteDifferences", FiniteDifferences},
           {"Learning", Learning},
           {"State", State},
           {"Recompute", Recomputation},
           {"Resume", Resuming},
           {"Padding", Padding},
           {"Ranks", Ranks},
           {"Causality", Causality},
           {"Export", Export}}) {
    const auto run = [model, check = check](Device& device) {
      return FailingIfItThrows(device, [&] { return check(model, device); });
    };
    cases.push_back({"router", name, std::nullopt, false, run});
  }
  return cases;
}

Recipe RouterContractRecipe(const std::string& type, const std::vector<std::string>& overrides) {
  ConfigNode keys = ParseYaml(
      "model: {layers: 1, width: 16, heads: 1, vocab_size: 32, moe: {experts: 4}}", "selftest");
  Merge(keys, ParseOverride("model.moe.router.type=" + type));
  for (const std::string& argument : overrides) Merge(keys, ParseOverride(argument));
  Recipe recipe{.out = "unused"};
  Fields::Read(keys, recipe);
  return recipe;
}

}  // namespace starmoe
