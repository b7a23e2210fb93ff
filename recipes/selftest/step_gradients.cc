#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "recipes/runner/runner.h"
#include "recipes/selftest/gradient_check.h"

namespace starmoe {
namespace {

class RouteReplay {
 public:
  explicit RouteReplay(const StepRoutes& routes) : routes_(routes) {}

  // Returns this rank's rows of the next pinned mask, and counts those that differ from `own`.
  Selection InPlaceOf(const Selection& own) {
    Device& device = own.mask.device();
    const std::vector<double> sizes = GatherFromRanks(device, static_cast<double>(own.mask.size()));
    const std::span<const float> all = routes_.at(next_++);
    STARMOE_CHECK(std::reduce(sizes.begin(), sizes.end()) == static_cast<double>(all.size()));
    const auto first =
        static_cast<size_t>(std::reduce(sizes.begin(), sizes.begin() + device.mesh().rank));
    const std::span<const float> mask = all.subspan(first, own.mask.size());

    const std::vector<float> chosen = own.mask.ToFloats();
    const int64_t experts = own.mask.cols();
    for (int64_t at = 0; at < own.mask.size(); at += experts) {
      ++tokens_;
      if (!std::equal(&mask[at], &mask[at] + experts, &chosen[at])) ++rerouted_;
    }
    if (std::ranges::equal(mask, chosen)) return own;  // A fused selection is then checked too.
    return {Tensor::FromFloats(device, own.mask.shape(), mask),
            std::max<int64_t>(own.most_pairs, std::ranges::count(mask, 1))};
  }

  double ShareRerouted() const { return tokens_ > 0 ? rerouted_ / tokens_ : 0; }

 private:
  const StepRoutes& routes_;
  size_t next_ = 0;
  double tokens_ = 0, rerouted_ = 0;
};

// A step must replace what the last one left, also for an expert that gets no token.
void LeaveStaleGradients(const Parameters& parameters) {
  for (const Parameters::Bucket& bucket : parameters.buckets()) {
    for (const Parameters::Member& member : bucket.members) {
      const Tensor gradient = bucket.gradients.Slice(member.offset, member.value.shape());
      gradient.backend().elementwise().Fill(gradient.view(), 1);
    }
  }
}

std::map<std::string, HostGradient> ReadGradients(const Parameters& parameters) {
  std::map<std::string, HostGradient> tensors;
  for (const Parameters::Bucket& bucket : parameters.buckets()) {
    for (const auto& [name, part] : bucket.PartsOf(bucket.ShardOf(bucket.gradients))) {
      tensors[name] = {part.whole, part.first, part.values.ToFloats()};
    }
  }
  return tensors;
}

}  // namespace

StepGradients TakeFirstStep(const Recipe& recipe, const TaskData& data, Device& device,
                            Precision precision, const StepRoutes* pinned) {
  StepGradients step;
  RouteReplay replay(pinned != nullptr ? *pinned : step.routes);
  Runner runner(recipe, data, device, precision);
  runner.InitializeWeights();
  LeaveStaleGradients(runner.parameters());
  runner.task().InterceptSelections([&](const Selection& own) {
    if (pinned != nullptr) return replay.InPlaceOf(own);
    step.routes.push_back(own.mask.ToFloats());
    return own;
  });
  try {
    const Trainer::StepStats report = runner.Step();
    step.objective = report.loss + report.aux_loss;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAborted) throw;
    step.objective = NAN;  // The gradients will show which tensor is to blame.
  }
  step.tensors = ReadGradients(runner.parameters());
  step.rerouted = replay.ShareRerouted();
  return step;
}

}  // namespace starmoe
