#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/ops/math.h"
#include "engine/ops/stopped_values.h"
#include "engine/tensor/tape.h"
#include "recipes/selftest/tried_router.h"

namespace starmoe {
namespace {

enum class Objective { kWeights, kLoss };

// The gradients of a random weighing of the gates, or of the router's own losses, with the
// selection held fixed.
class Differentiation {
 public:
  Differentiation(const ModelConfig& model, Device& device, Objective objective, uint64_t seed)
      : tried_(model, device, seed), tokens_(tried_.Batch(seed)), objective_(objective) {
    const Routing first = tried_.Begin(1, tokens_)[0];
    direction_ = first.tokens.Draw("direction", Distribution::kNormal, 2 * first.scores.cols());
    tokens_.x.set_gradient(std::make_shared<Gradient>(tokens_.x));
    inputs_["the tokens"] = tokens_.x;
    for (const auto& member : tried_.parameters.declared()) {
      if (member.info.trains()) inputs_[member.info.name] = member.value;
    }
  }

  // The driver adds the loss and the z-loss to the objective, so the weights' part is a difference.
  NamedValues Gradients() {
    NamedValues with = Backward(1);
    for (const auto& [name, without] : Backward(0)) {
      std::ranges::transform(with[name], without, with[name].begin(), std::minus());
    }
    return with;
  }

  CaseResult CheckSlopes() {
    constexpr float kStep = 0x1p-8F;
    constexpr int64_t kMostElements = 48;
    const NamedValues gradients = Gradients();
    StoppedValues stopped;
    // What fp32's rounding of the objective's terms does to a slope.
    const Tensor terms = Terms();
    const double noise = 0x1p-20 * std::sqrt(Sum(terms * terms).Item()) / kStep;
    CaseResult result = CaseResult{true, 0, ""};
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
      const double error = ScaledError(slopes, expected, 5e-3, noise * std::sqrt(slopes.size()));
      result.error = std::max(result.error, error);
      if (error <= 1) continue;
      return {false, error,
              fmt::format("the gradient of its {} for {} is not their slope; write "
                          "StopGradient where that is meant",
                          objective_ == Objective::kWeights ? "weights" : "loss terms", name)};
    }
    return result;
  }

 private:
  Tensor Terms() {
    const TriedRouter::Routings routings = tried_.Again(tokens_);
    if (objective_ == Objective::kLoss) return tried_.Losses(routings);
    const auto gates = [&](int layer) {
      return routings[layer].weights * routings[layer].selection.mask;
    };
    return Concatenate({gates(0), gates(1)}, 1) * direction_;
  }

  NamedValues Backward(float weight) {
    {
      Tape tape;
      Minimize(Terms(), weight);
      tape.Backward();
    }
    NamedValues gradients;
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

}  // namespace

// A step may cross a kink, as of ReLU. That depends on the seed, and a lost gradient does not.
CaseResult CheckFiniteDifferences(const ModelConfig& model, Device& device) {
  CaseResult worst = CaseResult{true, 0, ""};
  for (const Objective objective : {Objective::kWeights, Objective::kLoss}) {
    CaseResult result{false};
    for (uint64_t seed = 0; seed < 3 && !result.passed; ++seed) {
      result = Differentiation(model, device, objective, seed).CheckSlopes();
    }
    if (result.error > worst.error) worst = result;
  }
  return worst;
}

// One seed's weights may leave a tensor unused, as a threshold that no token passes.
CaseResult CheckLearning(const ModelConfig& model, Device& device) {
  std::map<std::string, bool> learns;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    for (const Objective objective : {Objective::kWeights, Objective::kLoss}) {
      for (const auto& [name, values] : Differentiation(model, device, objective, seed).Gradients())
        learns[name] |= name == "the tokens" || std::ranges::count(values, 0) < std::ssize(values);
    }
    if (std::ranges::all_of(learns | std::views::values, std::identity())) return {true, 0, ""};
  }
  const auto idle = std::ranges::find(learns, false, &std::pair<const std::string, bool>::second);
  return {false, HUGE_VAL,
          idle->first + " is trained, but gets a gradient from neither the weights nor a loss"};
}

}  // namespace starmoe
