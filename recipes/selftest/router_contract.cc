#include "recipes/selftest/router_contract.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/comm/thread_ranks.h"
#include "engine/config/yaml.h"
#include "engine/ops/math.h"
#include "layers/blocks/served_router.h"
#include "recipes/selftest/tried_router.h"

namespace starmoe {
namespace {

CaseResult Passed() { return {true, 0, ""}; }
CaseResult Failed(const std::string& detail) { return {false, HUGE_VAL, detail}; }

// A `share` of 0 asks for the same bits. `fault` follows the name of what differs.
CaseResult Compare(const NamedValues& actual, const NamedValues& expected, double share,
                   const char* fault) {
  CaseResult result = Passed();
  for (const auto& [name, values] : expected) {
    result.error = std::max(result.error, ScaledError(actual.at(name), values, share));
    if (result.error > 1) return {false, result.error, fmt::format("{} {}", name, fault)};
  }
  return result;
}

CaseResult SelectionBounds(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  tried.Train(1, 3);
  Routing routing = tried.Begin(4, tried.Batch(0)).back();
  for (const Purpose purpose : {Purpose::kTraining, Purpose::kEvaluation, Purpose::kGeneration}) {
    routing.tokens.purpose = purpose;
    const Selection selection = tried.layers.back()->Select(routing.scores, routing.tokens);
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
  const NamedValues before = tried.Tensors();
  const TriedRouter::Routings routings = tried.Again(tokens);
  const Routing& routing = routings[0];
  Router& router = *tried.layers[0];
  tried.Losses(routings);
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
  const NamedValues first = tried.Outputs(tried.Begin(1, tokens));
  return Compare(
      tried.Outputs(tried.Again(tokens)), first, 0,
      "changed when the same tokens came again; take noise from tokens.Draw, and keep no "
      "state in a const method");
}

CaseResult Resuming(const ModelConfig& model, Device& device) {
  TriedRouter unbroken(model, device), resumed(model, device, /*seed=*/1);
  const NamedValues saved = unbroken.Train(1, 3);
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
CaseResult StatisticsAreSums(const ModelConfig& model, Device& device) {
  const TriedRouter tried(model, device);
  Router& router = *tried.layers[0];
  const auto sums_of = [&](const TrialBatch& batch, double factor) {
    const Tokens tokens = batch.On(device);
    const Routing routing = RouteAlone(router, tokens);
    NamedValues values;
    for (const Sums& sums : {router.ObserveFirstInputs(tokens), router.ObserveInputs(tokens),
                             router.Observe(routing)}) {
      for (const auto& [name, sum] : sums)
        values["the statistic " + name] = (factor * sum).ToFloats();
    }
    return values;
  };
  const TrialBatch once(router.setup(), TriedRouter::kSequences, TriedRouter::kLength);
  TrialBatch twice = once;
  twice.ids.insert(twice.ids.end(), once.ids.begin(), once.ids.end());
  twice.x.insert(twice.x.end(), once.x.begin(), once.x.end());
  return Compare(sums_of(twice, 1), sums_of(once, 2), 1e-4,
                 "is not a sum over tokens, so it would depend on the ranks and micro-batches");
}

// Two ranks take one sequence each. A loss may be a mean over the rank's own tokens, so it is not
// compared.
CaseResult Ranks(const ModelConfig& model, Device& device) {
  if (CaseResult sums = StatisticsAreSums(model, device); !sums.passed) return sums;
  NamedValues whole, joined;
  std::array<NamedValues, 2> outputs, tensors;
  RunOnThreadRanks(1, [&](Device& own) { whole = TriedRouter(model, own).Train(1, 3); });
  RunOnThreadRanks(2, [&](Device& own) {
    TriedRouter tried(model, own);
    outputs.at(own.mesh().rank) = tried.Train(1, 3);
    tensors.at(own.mesh().rank) = tried.Tensors();
  });
  CaseResult replicas = Compare(tensors[1], tensors[0], 0, "differs between two ranks");
  if (!replicas.passed || model.moe.router->DependsOnRanks()) return replicas;
  joined = tensors[0];
  for (const char* name : {"the scores", "the selection", "the weights"}) {
    for (const NamedValues& own : outputs)
      std::ranges::copy(own.at(name), std::back_inserter(joined[name]));
  }
  return Compare(whole, joined, 1e-4,
                 "changed when two ranks shared the batch; add up with SumOverRanks, or have its "
                 "config say DependsOnRanks");
}

CaseResult Causality(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  tried.Train(1, 3);
  if (!model.moe.router->IsCausal() || !LooksAhead(tried.layers, device)) return Passed();
  return Failed(
      "in evaluation a token's route depends on later tokens or other sequences, but its "
      "config's IsCausal says that it does not");
}

CaseResult Export(const ModelConfig& model, Device& device) {
  TriedRouter tried(model, device);
  tried.Train(1, 3);
  const SoftmaxTopK rule = model.moe.router->AsSoftmaxTopK();
  if (!rule.obstacle.empty() || !tried.layers[0]->LinearGate()) return Passed();
  const std::string difference = ServedRouter(model.moe.OfLayer(model.moe.layers[0]), /*layer=*/0,
                                              *tried.layers[0], tried.parameters.declared(), device)
                                     .Difference();
  return difference.empty() ? Passed() : Failed(difference);
}

}  // namespace

std::vector<SelftestCase> RouterContractCases(const ModelConfig& model) {
  if (model.moe.layers.empty()) Reject("a dense model has no router to check");
  using Check = CaseResult (*)(const ModelConfig&, Device&);
  std::vector<SelftestCase> cases;
  for (const auto& [name, check] : std::initializer_list<std::pair<const char*, Check>>{
           {"Selection", SelectionBounds},
           {"FiniteDifferences", CheckFiniteDifferences},
           {"Learning", CheckLearning},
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
