#include "layers/models/vit.h"

#include "engine/base/error.h"
#include "engine/ops/math.h"

namespace starmoe {
namespace {

int64_t PatchWidth(const ImageConfig& image) { return 3 * image.patch * image.patch; }

}  // namespace

Vit::Vit(const ModelConfig& config, const Scope& scope)
    : Classifier(config, NormPlace::kBefore, scope),
      patches_("patches", PatchWidth(config.image), config.width, config.init_std, scope),
      class_token_(scope.Weight("class_token", {1, config.width}, Normal(config.init_std))),
      positions_(
          scope.Weight("positions", {config.context, config.width}, Normal(config.init_std))),
      norm_("norm", config.width, config.norm_eps, scope) {}

Tensor Vit::Embeddings(const ClassifierInput& input, const Sequences& sequences) const {
  std::vector<int32_t> patch_of_token, class_of_token;  // -1 for a token of the other kind.
  for (int32_t next = 0; const int32_t place : input.ids) {
    patch_of_token.push_back(place == 0 ? -1 : next++);
    class_of_token.push_back(place == 0 ? 0 : -1);
  }
  const Tensor patches = TakeRows(patches_(Patches(input)), patch_of_token);
  const Tensor tokens = patches + Embed(class_token_, Tensor::FromInts(device(), class_of_token));
  return tokens + Embed(positions_, sequences.positions());
}

Tensor Vit::Patches(const ClassifierInput& input) const {
  const ImageConfig& image = config().image;
  const int64_t images = std::ssize(input.lengths);
  STARMOE_CHECK(std::ssize(input.pixels) == images * image.size * image.size);
  PixelScale scale{};
  for (int c = 0; c < 3; ++c) {
    scale.scale[c] = static_cast<float>(1 / (255 * image.deviation[c]));
    scale.shift[c] = static_cast<float>(-image.mean[c] / image.deviation[c]);
  }
  const Tensor pixels =
      Tensor::FromInts(device(), input.pixels).Slice(0, {images * image.size, image.size});
  Tensor y =
      Tensor::Empty(device(), {images * image.patches(), PatchWidth(image)}, patches_.dtype());
  y.backend().encoder().ExtractPatches(pixels.view(), image.patch, scale, y.view());
  return y;
}

}  // namespace starmoe
