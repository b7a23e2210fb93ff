#include "layers/models/model.h"

#include "engine/backend/dry_run.h"
#include "engine/base/error.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/epilogue.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"

namespace starmoe {

ModelInput ModelInput::OfTokens(std::span<const int32_t> ids, int64_t length) {
  return {std::vector(ids.size() / length, length),
          {ids.begin(), ids.end()},
          std::vector<int32_t>(ids.size())};
}

ModelInput ModelInput::OfImages(std::vector<int32_t> pixels, const ImageConfig& image) {
  const int64_t images = std::ssize(pixels) / (image.size * image.size), each = 1 + image.patches();
  ModelInput input{.lengths = std::vector(images, each), .pixels = std::move(pixels)};
  for (int64_t t = 0; t < images * each; ++t) input.ids.push_back(static_cast<int32_t>(t % each));
  return input;
}

ModelInput ModelInput::Smallest(const ModelConfig& model) {
  if (!model.ReadsImages()) return OfTokens(std::array{0}, 1);
  return OfImages(std::vector<int32_t>(model.image.size * model.image.size), model.image);
}

void ModelInput::AddSequence(std::span<const int32_t> tokens, std::span<const int32_t> positions) {
  document_positions.insert(document_positions.end(), positions.begin(), positions.end());
  lengths.push_back(std::ssize(tokens));
  ids.insert(ids.end(), tokens.begin(), tokens.end());
}

Stage Pass::Span(int64_t layers) const {
  if (stage == nullptr) return {0, layers};
  return {stage->first, std::min(stage->stop, layers), std::exchange(stage->stream, {})};
}

Tensor Pass::Pause(Tensor stream) const {
  *stage = {stage->stop, stage->stop, std::move(stream)};
  return {};
}

Tensor Model::Forward(const ModelInput& input, const Pass& pass) const {
  const bool resumes = pass.stage != nullptr && pass.stage->stream;
  if (replay_ && !resumes && !pass.driver.is_idle()) replay_(input, pass);
  return States(input, pass);
}

Tensor Model::Logits(const Tensor& states) const {
  STARMOE_CHECK(head_, "this model has no labels");
  Tensor logits = Linear(Cast(states, head_.dtype()), head_);
  if (const double cap = config_.decoder.logit_cap; cap > 0 && config_.PredictsTokens()) {
    return Cast(cap * Tanh(Cast(logits, DType::kF32) / cap), logits.dtype());
  }
  return head_bias_ ? AddBias(std::move(logits), head_bias_) : logits;
}

Tensor Model::TokenLosses(const Tensor& states, const Tensor& targets,
                          float objective_weight) const {
  return LinearCrossEntropy(states, head_, targets, objective_weight,
                            static_cast<float>(config_.decoder.logit_cap));
}

bool Model::IsCausal() const {
  if (!is_causal_) is_causal_ = config_.moe.ProvesCausal(config_.vocab_size, scope_.declared());
  return *is_causal_;
}

Model::Ffn Model::NewFfn(const LayerSpec& spec, const Scope& scope) {
  ffn_weights_per_token_ += spec.moe ? spec.moe->WeightsPerToken() : spec.dense.weights();
  const InitStd init_std{config_.init_std, config_.output_init_std};
  if (!spec.moe) return FeedForward(spec.dense, init_std, scope.Child("ffn"));
  idle_parameters_ += spec.moe->IdleParameters();
  MoeLayer moe(spec.index, *spec.moe, config_.vocab_size, init_std, scope);
  routers_[spec.index] = &moe.router();
  moe_layers_.emplace(spec.index, moe);
  return moe;
}

Tensor Model::RunExpert(int64_t layer, int64_t expert, const Tensor& x) const {
  Fetch(layer);
  return moe_layers_.at(layer).RunExpert(expert, x);
}

Tensor Model::Apply(const Ffn& ffn, const Tensor& x, const Sequences& sequences, const Pass& pass,
                    const Dropout& expert_dropout) {
  const auto* moe = std::get_if<MoeLayer>(&ffn);
  return moe != nullptr ? moe->Forward(x, sequences, pass.driver, expert_dropout)
                        : std::get<FeedForward>(ffn).Forward(x);
}

std::vector<ParameterInfo> ListParameters(const ModelConfig& config) {
  Device device(NewDryRunBackend(Precision::kFp32, /*logit_chunk_elements=*/1));
  Parameters parameters(device, Precision::kFp32);
  NewModel(config, Scope(parameters));
  std::vector<ParameterInfo> all;
  for (const Parameters::Member& member : parameters.declared()) all.push_back(member.info);
  return all;
}

}  // namespace starmoe
