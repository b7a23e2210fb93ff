#include "engine/optim/adamw.h"

#include <algorithm>
#include <cmath>

namespace starmoe {
namespace {

class AdamW final : public Optimizer {
 public:
  AdamW(AdamWRule rule, double clip_norm, const Parameters& parameters)
      : rule_(std::move(rule)), clip_norm_(clip_norm) {
    for (const Parameters::Bucket& bucket : parameters.buckets()) {
      if (bucket.group.whole_matrices) continue;
      shards_.push_back({bucket, bucket.ZerosLikeShard(), bucket.ZerosLikeShard()});
    }
  }

  void Update(int64_t step, double learning_rate, const Tensor& squares) override {
    const double beta1 = rule_.betas[0], beta2 = rule_.betas[1], t = static_cast<double>(step);
    for (const auto& [bucket, mean, variance] : shards_) {
      const double rate = learning_rate * bucket.group.lr_scale;
      const AdamWStep update{
          .clip_norm = static_cast<float>(clip_norm_),
          .beta1 = static_cast<float>(beta1),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .decay = static_cast<float>(1 - rate * bucket.group.weight_decay),
          .step_size = static_cast<float>(rate / (1 - std::pow(beta1, t))),
          .variance_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t))),
          .eps = static_cast<float>(rule_.eps)};
      bucket.masters.backend().optimizer().AdamW(
          update, squares.view(), bucket.ShardOf(bucket.gradients).view(), mean.view(),
          variance.view(), bucket.masters.view(), ViewOrNull(bucket.RoundedShard()));
    }
  }

  NamedParts Stored() const override {
    NamedParts stored;
    for (const auto& [bucket, mean, variance] : shards_) {
      stored.merge(bucket.PartsOf(mean, ".mean"));
      stored.merge(bucket.PartsOf(variance, ".variance"));
    }
    return stored;
  }

 private:
  struct Shard {
    const Parameters::Bucket& bucket;
    Tensor mean, variance;
  };

  AdamWRule rule_;
  double clip_norm_;
  std::vector<Shard> shards_;
};

}  // namespace

void AdamWRule::Describe(Fields& f) {
  f.Add("betas", betas, "The decay rates of AdamW's two moments.");
  f.Require(
      betas.size() == 2 && std::ranges::all_of(betas, [](double b) { return b >= 0 && b < 1; }),
      "betas", "must be two numbers, each at least 0 and below 1");
  f.Add("eps", eps, "AdamW adds this to the root of the second moment.").AtLeast(1e-30);
}

std::unique_ptr<Optimizer> AdamWRule::NewOptimizer(const OptimizerConfig& config,
                                                   const Parameters& parameters) const {
  return std::make_unique<AdamW>(*this, config.clip_norm, parameters);
}

std::unique_ptr<UpdateRule> NewAdamWRule() { return std::make_unique<AdamWRule>(); }

}  // namespace starmoe
