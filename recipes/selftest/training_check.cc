#include "recipes/selftest/training_check.h"

#include <array>
#include <cmath>

#include "engine/config/yaml.h"
#include "engine/reference/reference_backend.h"
#include "recipes/runner/runner.h"

namespace starmoe {
namespace {

constexpr const char* kTinyStar = R"(
out: unused
model:
  {layers: 2, width: 32, heads: 4, kv_heads: 2, ffn_width: 40, vocab_size: 72, init_std: 0.1,
   moe: {layers: [1], experts: 4, top_k: 2, expert_width: 24, shared_width: 16, z_loss_weight: 0.001,
         router: {type: star, gha_rate: 0.01}}}
data: {seq_len: 16}
train: {steps: 4, batch_size: 4, micro_batch_size: 2, recompute: true}
optimizer: {lr: 0.01, eps: 1e-4}
)";

// Returns each step's loss, auxiliary loss and gradient norm.
std::vector<double> Trajectory(Device& device, Precision precision, int64_t ranks) {
  Recipe recipe;
  Fields::Read(ParseYaml(kTinyStar, "selftest"), recipe);
  // The reference takes in one pass what all the ranks take together.
  recipe.train.batch_size *= ranks;
  recipe.train.micro_batch_size *= ranks / device.mesh().ranks;

  Runner runner(recipe, recipe.RandomData(), device, precision);
  runner.InitializeWeights();
  std::vector<double> figures;
  for (int64_t step = 0; step < recipe.train.steps; ++step) {
    const Trainer::StepStats report = runner.Step();
    figures.insert(figures.end(), {report.loss, report.aux_loss, report.gradient_norm});
  }
  return figures;
}

}  // namespace

CaseResult CompareTrajectories(std::span<const double> actual, std::span<const double> expected,
                               Precision precision) {
  // In bf16 a different rounding can send a token to another expert.
  const double tolerance = precision == Precision::kFp32 ? 1e-4 : 3e-2;
  CaseResult worst{.passed = true, .error = 0};
  for (size_t i = 0; i < expected.size(); ++i) {
    const double gap = std::abs(actual[i] / expected[i] - 1);
    const double error = std::isnan(gap) ? HUGE_VAL : gap / tolerance;
    if (error <= worst.error) continue;
    constexpr std::array kNames = {"loss", "aux_loss", "grad_norm"};
    worst = {error <= 1, error,
             fmt::format("{} of step {} is {}, not {}", kNames[i % 3], i / 3 + 1, actual[i],
                         expected[i])};
  }
  return worst;
}

CaseResult CheckTraining(Device& device, Precision precision) {
  Device reference(NewReferenceBackend());
  const int64_t ranks = device.mesh().ranks;
  const std::vector<double> expected = Trajectory(reference, precision, ranks);
  return CompareTrajectories(Trajectory(device, precision, ranks), expected, precision);
}

}  // namespace starmoe
