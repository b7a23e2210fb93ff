#include "layers/models/model.h"

#include "engine/ops/math.h"
#include "layers/models/bert.h"
#include "layers/models/llama.h"
#include "layers/models/vit.h"

namespace starmoe {

Model::Ffn Model::NewFfn(int64_t layer, const Scope& scope) {
  const ModelConfig& c = config_;
  if (!c.moe.Has(layer)) return FeedForward(c.DenseShape(), c.init_std, scope.Child("ffn"));
  MoeLayer moe(layer, c.moe, c.vocab_size, c.init_std, scope.Child("moe"));
  routers_[layer] = &moe.router();
  experts_.emplace(layer, moe.experts());
  return moe;
}

Tensor Model::RunExpert(int64_t layer, int64_t expert, const Tensor& x) const {
  const int64_t count = config_.moe.experts;
  std::vector<float> mask(x.rows() * count);
  for (int64_t t = 0; t < x.rows(); ++t) mask[t * count + expert] = 1;
  const Plan plan = BuildPlan(Tensor::FromFloats(device_, {x.rows(), count}, mask), x.rows());
  const Exchange exchange(plan);
  const FeedForward& experts = experts_.at(layer);
  // With one expert, the plan's rows are the tokens in their order.
  const Tensor sent = exchange.Send(Cast(x, experts.dtype()));
  return Cast(exchange.Return(experts.Forward(sent, &exchange.arrivals())), DType::kF32);
}

Tensor Model::Apply(const Ffn& ffn, const Tensor& x, const Sequences& sequences, const Pass& pass,
                    const Dropout& expert_dropout) {
  const auto* moe = std::get_if<MoeLayer>(&ffn);
  return moe != nullptr ? moe->Forward(x, sequences, pass.driver, expert_dropout)
                        : std::get<FeedForward>(ffn).Forward(x);
}

std::unique_ptr<Model> NewModel(const ModelConfig& config, const Scope& scope) {
  if (config.family == Family::kBert) return std::make_unique<Bert>(config, scope);
  if (config.family == Family::kVit) return std::make_unique<Vit>(config, scope);
  return std::make_unique<Llama>(config, scope);
}

}  // namespace starmoe
