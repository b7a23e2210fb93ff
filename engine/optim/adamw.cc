#include "engine/optim/adamw.h"

#include <cmath>
#include <utility>

namespace starmoe {

AdamW::AdamW(OptimizerConfig config, const Parameters& parameters)
    : config_(std::move(config)), parameters_(parameters) {
  for (const Parameters::Bucket& bucket : parameters.buckets()) {
    moments_.push_back({Tensor::Full(parameters.device(), bucket.masters.shape(), 0),
                        Tensor::Full(parameters.device(), bucket.masters.shape(), 0)});
  }
}

Tensor AdamW::SquaredGradients() const {
  Tensor total = Tensor::Full(parameters_.device(), {}, 0);
  for (const Parameters::Bucket& bucket : parameters_.buckets()) {
    total.backend().optimizer().AddSquares(bucket.ShardOf(bucket.gradients).view(), total.view());
  }
  return total;
}

void AdamW::Update(int64_t step, double learning_rate, const Tensor& squares) {
  const double beta1 = config_.betas[0], beta2 = config_.betas[1], t = static_cast<double>(step);
  for (size_t i = 0; i < moments_.size(); ++i) {
    const Parameters::Bucket& bucket = parameters_.buckets()[i];
    const AdamWStep update{
        .clip_norm = static_cast<float>(config_.clip_norm),
        .beta1 = static_cast<float>(beta1),
        .one_minus_beta1 = static_cast<float>(1 - beta1),
        .beta2 = static_cast<float>(beta2),
        .one_minus_beta2 = static_cast<float>(1 - beta2),
        .decay = static_cast<float>(bucket.decays ? 1 - learning_rate * config_.weight_decay : 1),
        .step_size = static_cast<float>(learning_rate / (1 - std::pow(beta1, t))),
        .variance_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t))),
        .eps = static_cast<float>(config_.eps)};
    bucket.masters.backend().optimizer().AdamW(
        update, squares.view(), bucket.ShardOf(bucket.gradients).view(), moments_[i].mean.view(),
        moments_[i].variance.view(), bucket.masters.view(),
        bucket.dtype == DType::kF32 ? View() : bucket.ShardOf(bucket.values).view());
  }
  parameters_.GatherValues();
}

NamedParts AdamW::Stored() const {
  NamedParts stored;
  for (size_t i = 0; i < moments_.size(); ++i) {
    const Parameters::Bucket& bucket = parameters_.buckets()[i];
    for (const Parameters::Member& member : bucket.members) {
      stored[member.name + ".mean"] = bucket.PartOf(member, moments_[i].mean);
      stored[member.name + ".variance"] = bucket.PartOf(member, moments_[i].variance);
    }
  }
  return stored;
}

}  // namespace starmoe
