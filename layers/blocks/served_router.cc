#include "layers/blocks/served_router.h"

#include "routing/core/trials.h"

namespace starmoe {

ConfigNode ServedRouterKeys(const SoftmaxTopK& rule) {
  ConfigNode keys = Nest("type", Encode(std::string("linear")));
  Merge(keys, Nest("normalize_weights", Encode(rule.normalized)));
  Merge(keys, Nest("weight_scale", Encode(rule.weight_scale)));
  Merge(keys, rule.variations);
  return keys;
}

ServedRouter::ServedRouter(MoeConfig config, int64_t layer, Router& original,
                           std::span<const Parameters::Member> trained, Device& device)
    : original_(original), parameters_(device, Precision::kFp32) {
  Fields::Read(ServedRouterKeys(config.router->AsSoftmaxTopK()), config.router);
  router_ =
      MoeLayer::NewRouter(config, original.setup().vocab_size, Scope(parameters_).Layer(layer));
  parameters_.Allocate(Parameters::Use::kInference);
  const NamedParts own = parameters_.Stored();
  for (const Parameters::Member& member : trained) {
    const auto found = own.find(member.info.name);
    if (found != own.end() && found->second.whole == member.info.shape)
      found->second.values.Assign(member.value);
  }
  router_->StartFrom(original.LinearGate());
}

std::string ServedRouter::Difference(const Tensor& x, const Routing& routing) const {
  Tokens tokens = routing.tokens;
  tokens.x = x;
  const int64_t count = TokensRoutedOtherwise(routing, RouteAlone(*router_, tokens));
  if (count <= 1) return "";  // Rounding may break one near tie the other way.
  return fmt::format(
      "{} of {} trial tokens get other experts or weights than the softmax top-k of "
      "its LinearGate gives them",
      count, x.rows());
}

std::string ServedRouter::Difference() const {
  const Tokens tokens =
      TrialBatch(original_.setup(), /*sequences=*/4, /*length=*/64).On(parameters_.device());
  return Difference(tokens.x, RouteAlone(original_, tokens));
}

}  // namespace starmoe
