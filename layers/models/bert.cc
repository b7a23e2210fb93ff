#include "layers/models/bert.h"

#include "engine/base/error.h"
#include "engine/ops/math.h"

namespace starmoe {

Bert::Bert(const ModelConfig& config, const Scope& scope)
    : Classifier(config, NormPlace::kAfter, scope),
      embedding_(
          scope.Weight("embedding", {config.vocab_size, config.width}, Normal(config.init_std))),
      positions_(
          scope.Weight("positions", {config.context, config.width}, Normal(config.init_std))),
      segments_(scope.Weight("segments", {config.segments, config.width}, Normal(config.init_std))),
      embedding_norm_("embedding_norm", config.width, config.norm_eps, scope),
      pooler_("pooler", config.width, config.width, config.init_std, scope) {}

Tensor Bert::Embeddings(const ClassifierInput& input, const Sequences& sequences) const {
  STARMOE_CHECK(input.segments.size() == input.ids.size() &&
                sequences.rows_each() <= config().context);
  const Tensor words = Embed(embedding_, sequences.ids());
  const Tensor typed = words + Embed(segments_, Tensor::FromInts(device(), input.segments));
  return embedding_norm_(typed + Embed(positions_, sequences.positions()));
}

Tensor Bert::Pool(const Tensor& firsts, const Dropout& dropout) const {
  const Tensor x = Cast(pooler_(firsts), DType::kF32);
  return Drop(2 * Sigmoid(2 * x) - 1, dropout);  // That is tanh.
}

}  // namespace starmoe
