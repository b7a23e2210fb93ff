#include "recipes/selftest/gradient_check.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

constexpr int64_t kBlockRows = 32;  // A block is at most one head of a projection.

// In bf16 a block may be off by this many times the baseline's own error in bf16, as the libraries
// round in other places, and by a share of its norm, in case that error is small by chance.
constexpr double kTimesBaselineError = 3, kShareOfNorm = 0x1p-6;

// fp32 has 16 more bits. Half of them are left for long sums, which is still too tight for TF32.
constexpr double kFp32OverBf16 = 0x1p-8;

// The products of int16 are some sixteen times as exact as those of bf16.
constexpr double kInt16OverBf16 = 0x1p-4;

// Rounding flips near ties, so a step may reroute this many times the baseline's share, plus 2%.
constexpr double kTimesBaselineRerouted = 3, kShareRerouted = 0.02;

// Squared norms over some elements.
struct Squares {
  double expected = 0, error = 0, baseline_error = 0;

  void Add(double actual, double fp32, double bf16) {
    expected += fp32 * fp32;
    error += (actual - fp32) * (actual - fp32);
    baseline_error += (bf16 - fp32) * (bf16 - fp32);
  }

  double ShareOfTolerance(Precision precision) const {
    if (error == 0) return 0;
    const double tolerance =
        (kTimesBaselineError * std::sqrt(baseline_error) + kShareOfNorm * std::sqrt(expected)) *
        (precision == Precision::kFp32    ? kFp32OverBf16
         : precision == Precision::kInt16 ? kInt16OverBf16
                                          : 1);
    const double share = std::sqrt(error) / tolerance;
    return std::isnan(share) ? HUGE_VAL : share;
  }
};

CaseResult CompareTensor(const std::string& name, const HostGradient& actual, Precision precision,
                         const GradientBaseline& baseline) {
  const std::vector<float>&fp32 = baseline.fp32.tensors.at(name).values,
        &bf16 = baseline.bf16.tensors.at(name).values;
  const Shape& shape = actual.whole;
  const int64_t cols = shape.empty() ? 1 : shape.back();
  const int64_t rows = shape.size() < 2 ? 1 : shape[shape.size() - 2];  // Rows in one matrix.
  const int64_t end = actual.first + std::ssize(actual.values);

  CaseResult worst{true, 0, "exact"};
  for (int64_t at = actual.first; at < end;) {
    const int64_t matrix = at / (rows * cols), row = at / cols % rows / kBlockRows * kBlockRows;
    const int64_t end_row = std::min(row + kBlockRows, rows);
    Squares block;
    for (; at < std::min(end, (matrix * rows + end_row) * cols); ++at) {
      block.Add(actual.values[at - actual.first], fp32[at], bf16[at]);
    }
    const double share = block.ShareOfTolerance(precision);
    if (share <= worst.error) continue;
    const std::string place =
        fmt::format("{}{}", shape.size() > 2 ? fmt::format(", expert {}", matrix) : "",
                    rows > kBlockRows ? fmt::format(", rows {} to {}", row, end_row - 1) : "");
    worst = {share <= 1, share,
             fmt::format("the gradient of {}{} is off by {:.3g}, where its norm is {:.3g}", name,
                         place, std::sqrt(block.error), std::sqrt(block.expected))};
  }
  return worst;
}

CaseResult CompareObjectives(double actual, Precision precision, const GradientBaseline& baseline) {
  Squares squares;
  squares.Add(actual, baseline.fp32.objective, baseline.bf16.objective);
  const double share = squares.ShareOfTolerance(precision);
  return {share <= 1, share,
          fmt::format("the loss is {}, not {}", actual, baseline.fp32.objective)};
}

// Pinned routes would otherwise hide a router that selects wrongly.
CaseResult CompareRoutes(double rerouted, Precision precision, const GradientBaseline& baseline) {
  const double near_ties = precision == Precision::kFp32 ? 0 : baseline.bf16.rerouted;
  const double share = rerouted / (kTimesBaselineRerouted * near_ties + kShareRerouted);
  return {share <= 1, share,
          fmt::format("{:.1f}% of the tokens chose other experts", 100 * rerouted)};
}

Recipe WithTwoMicroBatches(Recipe recipe, int64_t ranks) {
  recipe.train.batch_size = 2 * ranks * recipe.train.micro_batch_size;
  return recipe;
}

}  // namespace

CaseResult CompareGradients(const StepGradients& actual, Precision precision,
                            const GradientBaseline& baseline) {
  constexpr size_t kMostNamed = 8;
  CaseResult worst{true, 0, "exact"};
  std::vector<std::string> wrong;
  for (const auto& [name, gradient] : actual.tensors) {
    CaseResult result = CompareTensor(name, gradient, precision, baseline);
    if (!result.passed) wrong.push_back(name);
    if (result.error > worst.error) worst = std::move(result);
  }
  if (wrong.size() > 1) {
    worst.detail +=
        fmt::format("; {} of {} tensors are wrong: {}{}", wrong.size(), actual.tensors.size(),
                    fmt::join(std::span(wrong).first(std::min(wrong.size(), kMostNamed)), ", "),
                    wrong.size() > kMostNamed ? ", ..." : "");
  }
  for (const CaseResult& result : {CompareObjectives(actual.objective, precision, baseline),
                                   CompareRoutes(actual.rerouted, precision, baseline)}) {
    if (worst.passed && result.error > worst.error) worst = result;
  }
  return worst;
}

GradientCheck::GradientCheck(Recipe recipe, std::unique_ptr<Backend> trusted, int64_t ranks)
    : recipe_(WithTwoMicroBatches(std::move(recipe), ranks)),
      data_(recipe_.RandomData()),
      trusted_(std::move(trusted)),
      ranks_(ranks) {}

const GradientBaseline& GradientCheck::Baseline() {
  if (baseline_) return *baseline_;
  Recipe alone = recipe_;
  alone.train.micro_batch_size *= ranks_;
  StepGradients fp32 = TakeFirstStep(alone, data_, trusted_, Precision::kFp32);
  trusted_.allocator().ReleaseCache();
  StepGradients bf16 = TakeFirstStep(alone, data_, trusted_, Precision::kBf16, &fp32.routes);
  trusted_.allocator().ReleaseCache();
  if (!std::isfinite(fp32.objective + bf16.objective)) {
    Reject("this recipe's first step is not finite, so its gradients cannot be checked");
  }
  return baseline_.emplace(std::move(fp32), std::move(bf16));
}

CaseResult GradientCheck::Run(Device& device, Precision precision) {
  device.communicator().SuspendTimeout(true);  // A large model's baseline may take minutes.
  const GradientBaseline& baseline = Baseline();
  WaitForRanks(device);
  device.communicator().SuspendTimeout(false);
  StepGradients step = TakeFirstStep(recipe_, data_, device, precision, &baseline.fp32.routes);
  // Expert choice and a capacity select within each rank's tokens, where the baseline pools them.
  if (ranks_ > 1) step.rerouted = 0;
  return CompareGradients(step, precision, baseline);
}

}  // namespace starmoe
