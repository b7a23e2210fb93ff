// torch.optim.AdamW after torch.nn.utils.clip_grad_norm_, as one kernel for each bucket.

#include <algorithm>
#include <cmath>

#include "engine/optim/optimizer.h"

namespace starmoe {
namespace {

constexpr int64_t kDecayedGroup = 0, kExemptGroup = 1;

struct AdamWRule final : UpdateRule {
  std::vector<double> betas = {0.9, 0.95};
  double eps = 1e-8;

  void Describe(Fields& f) override {
    f.Add("betas", betas, "The decay rates of AdamW's two moments.");
    f.Require(
        betas.size() == 2 && std::ranges::all_of(betas, [](double b) { return b >= 0 && b < 1; }),
        "betas", "must be two numbers, each at least 0 and below 1");
    f.Add("eps", eps, "AdamW adds this to the root of the second moment.").AtLeast(1e-30);
  }

  int64_t GroupOf(const ParameterInfo& info) const override {
    return info.IsMatrix() ? kDecayedGroup : kExemptGroup;
  }

  std::unique_ptr<Optimizer> NewOptimizer(const OptimizerConfig& config,
                                          const Parameters& parameters) const override;
};

class AdamW final : public Optimizer {
 public:
  AdamW(AdamWRule rule, OptimizerConfig config, const Parameters& parameters)
      : rule_(std::move(rule)), config_(std::move(config)), buckets_(parameters.buckets()) {
    for (const Parameters::Bucket& bucket : buckets_) {
      moments_.push_back({Tensor::Full(parameters.device(), bucket.masters.shape(), 0),
                          Tensor::Full(parameters.device(), bucket.masters.shape(), 0)});
    }
  }

  void Update(int64_t step, double learning_rate, const Tensor& squares) override {
    const double beta1 = rule_.betas[0], beta2 = rule_.betas[1], t = static_cast<double>(step);
    for (size_t i = 0; i < buckets_.size(); ++i) {
      const Parameters::Bucket& bucket = buckets_[i];
      const double decay = bucket.group == kDecayedGroup ? config_.weight_decay : 0;
      const AdamWStep update{
          .clip_norm = static_cast<float>(config_.clip_norm),
          .beta1 = static_cast<float>(beta1),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .decay = static_cast<float>(1 - learning_rate * decay),
          .step_size = static_cast<float>(learning_rate / (1 - std::pow(beta1, t))),
          .variance_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t))),
          .eps = static_cast<float>(rule_.eps)};
      bucket.masters.backend().optimizer().AdamW(
          update, squares.view(), bucket.ShardOf(bucket.gradients).view(), moments_[i].mean.view(),
          moments_[i].variance.view(), bucket.masters.view(),
          bucket.dtype == DType::kF32 ? View() : bucket.ShardOf(bucket.values).view());
    }
  }

  NamedParts Stored() const override {
    NamedParts stored;
    for (size_t i = 0; i < buckets_.size(); ++i) {
      for (const Parameters::Member& member : buckets_[i].members) {
        stored[member.info.name + ".mean"] = buckets_[i].PartOf(member, moments_[i].mean);
        stored[member.info.name + ".variance"] = buckets_[i].PartOf(member, moments_[i].variance);
      }
    }
    return stored;
  }

 private:
  struct Moments {
    Tensor mean, variance;
  };

  AdamWRule rule_;
  OptimizerConfig config_;
  const std::vector<Parameters::Bucket>& buckets_;
  std::vector<Moments> moments_;  // One pair for each bucket.
};

std::unique_ptr<Optimizer> AdamWRule::NewOptimizer(const OptimizerConfig& config,
                                                   const Parameters& parameters) const {
  return std::make_unique<AdamW>(*this, config, parameters);
}

}  // namespace

std::unique_ptr<UpdateRule> NewAdamWRule() { return std::make_unique<AdamWRule>(); }

}  // namespace starmoe
