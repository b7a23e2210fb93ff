#include "engine/train/gradient_watch.h"

#include <fmt/ranges.h>

#include "engine/base/message.h"
#include "engine/ops/collectives.h"

namespace starmoe {

GradientWatch::GradientWatch(const Parameters& parameters) : parameters_(parameters) {
  for (const Parameters::Member& member : parameters.declared()) {
    if (member.info.trains()) silent_.insert(member.info.name);
  }
}

void GradientWatch::Observe(bool is_last_step) {
  // Behind a matrix that starts at zero, gradients arrive a step or two late.
  constexpr int64_t kLeastSteps = 3, kMostSteps = 10;
  if (silent_.empty()) return;
  NamedParts gradients;
  for (const Parameters::Bucket& bucket : parameters_.buckets()) {
    gradients.merge(bucket.PartsOf(bucket.ShardOf(bucket.gradients)));
  }
  const Tensor squares = Tensor::Full(parameters_.device(), {std::ssize(silent_)}, 0);
  for (int64_t i = 0; const std::string& name : silent_) {
    const Tensor& own = gradients.at(name).values;
    squares.backend().optimizer().AddSquares(own.Slice(0, {own.size()}).view(),
                                             squares.Slice(i++, {}).view());
  }
  auto name = silent_.begin();
  for (const float sum : JoinedSumOverRanks({squares}).ToFloats()) {
    name = sum > 0 ? silent_.erase(name) : std::next(name);
  }

  ++steps_;
  if (silent_.empty() || steps_ < (is_last_step ? kLeastSteps : kMostSteps)) return;
  Warn("no gradient has reached {} in {} steps; the loss does not depend on {}",
       fmt::join(silent_, ", "), steps_, silent_.size() == 1 ? "it" : "them");
  silent_.clear();
}

}  // namespace starmoe
