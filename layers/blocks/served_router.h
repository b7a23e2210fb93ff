#pragma once

#include "layers/blocks/moe.h"

namespace starmoe {

// The keys of the `linear` router that routes by `rule`.
ConfigNode ServedRouterKeys(const SoftmaxTopK& rule);

// The linear router that an export writes in place of a trained one.
class ServedRouter {
 public:
  // `config` is the layer's own, and `trained` has the tensors of `original`, which has a
  // LinearGate.
  ServedRouter(MoeConfig config, int64_t layer, Router& original,
               std::span<const Parameters::Member> trained, Device& device);

  // Says how the original's routing of the fp32 x[T,D] differs from this one's; empty if it does
  // not. The second form routes random inputs.
  std::string Difference(const Tensor& x, const Routing& routing) const;
  std::string Difference() const;

 private:
  Router& original_;
  Parameters parameters_;
  std::unique_ptr<Router> router_;
};

}  // namespace starmoe
