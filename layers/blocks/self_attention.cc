#include "layers/blocks/self_attention.h"

#include "engine/ops/linear.h"

namespace starmoe {

SelfAttention::SelfAttention(int64_t layer, int64_t width, const HeadLayout& layout,
                             double init_std, const Scope& scope)
    : layer_(layer),
      layout_(layout),
      qkv_(scope.Weight("qkv", {layout.packed_width(), width}, Normal(init_std))),
      out_(scope.Weight("out", {width, layout.query_width()}, Normal(init_std))) {}

Tensor SelfAttention::Forward(const Tensor& x, const Tensor& rope, KvCache* cache) const {
  const Tensor qkv = Rope(Linear(x, qkv_), rope, layout_);
  if (cache == nullptr) return Linear(CausalAttention(qkv, x.rows() / rope.rows(), layout_), out_);

  Tensor& seen = cache->layers[layer_];
  if (!seen)
    seen = Tensor::Empty(x.device(), {cache->capacity, 2 * layout_.key_width()}, x.dtype());
  return Linear(CachedAttention(qkv, seen, cache->length, layout_), out_);
}

}  // namespace starmoe
