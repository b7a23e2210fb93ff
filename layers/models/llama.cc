#include "layers/models/llama.h"

#include <algorithm>
#include <bit>

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

Llama::Llama(const ModelConfig& config, const Scope& scope) : Model(config, scope) {
  const Shape table = {config.vocab_size, config.width};
  embedding_ = scope.Weight("embedding", table, Normal(config.init_std));
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    blocks_.push_back(NewBlock(layer, scope.Child(fmt::format("layers.{}", layer))));
  }
  norm_ = scope.Parameter("norm", {config.width}, Constant(1));
  head_ = config.tie_embeddings ? embedding_ : scope.Weight("head", table, Normal(config.init_std));
}

Llama::Block Llama::NewBlock(int64_t layer, const Scope& scope) {
  const ModelConfig& c = config();
  return {scope.Parameter("attention_norm", {c.width}, Constant(1)),
          SelfAttention(layer, c.width, c.head_layout(), c.attention, c.norm_eps, c.init_std,
                        scope.Child("attention")),
          scope.Parameter("ffn_norm", {c.width}, Constant(1)), NewFfn(layer, scope)};
}

Tensor Llama::Forward(const Sequences& sequences, const Pass& pass) const {
  const int64_t length = sequences.rows_each();
  const Tensor rope = RopeRows(pass.cache != nullptr ? pass.cache->length : 0, length);
  Stream x{Embed(embedding_, sequences.padded_ids())};
  for (const Block& block : blocks_) {
    const auto run = [this, &block, x, sequences, rope, pass] {
      return Forward(block, x, sequences, rope, pass);
    };
    const auto summed = [run] {
      const Stream y = run();
      return y.trunk + y.branch;
    };
    x = pass.recompute ? Stream{Recompute(summed)} : run();
  }
  if (pass.cache != nullptr) pass.cache->length += length;
  return Norm(x, norm_).normed;
}

Llama::Stream Llama::Forward(const Block& block, const Stream& x, const Sequences& sequences,
                             const Tensor& rope, const Pass& pass) const {
  NormedSum h = Norm(x, block.attention_norm);
  h = Norm({h.sum, block.attention.Forward(h.normed, rope, pass.cache)}, block.ffn_norm);
  return {h.sum, Apply(block.ffn, h.normed, sequences, pass)};
}

NormedSum Llama::Norm(const Stream& x, const Tensor& weight) const {
  return AddRmsNorm(x.trunk, x.branch, weight, static_cast<float>(config().norm_eps));
}

Tensor Llama::RopeRows(int64_t first, int64_t count) const {
  if (!rope_table_ || rope_table_.rows() < first + count) {
    const auto positions = static_cast<int64_t>(std::bit_ceil<uint64_t>(first + count));
    rope_table_ =
        RopeTable(device(), positions,
                  RopeFrequencies(config().head_dim, config().rope_theta, config().rope_scaling));
  }
  return rope_table_.Slice(first * config().head_dim, {count, config().head_dim});
}

}  // namespace starmoe
