#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "layers/models/encoder.h"
#include "layers/models/family.h"

namespace starmoe {
namespace {

int64_t PatchWidth(const ImageConfig& image) { return 3 * image.patch * image.patch; }

class Vit final : public Encoder {
 public:
  Vit(const ModelConfig& c, const Scope& scope)
      : Encoder(c, NormPlace::kBefore, scope),
        patches_("patches", PatchWidth(c.image), c.width, c.init_std, scope),
        class_token_(scope.Weight("class_token", {1, c.width}, Normal(c.init_std))),
        positions_(scope.Weight("positions", {c.context, c.width}, Normal(c.init_std))),
        norm_("norm", c.width, c.norm_eps, scope) {}

  int64_t FlopsPerToken(int64_t seq_len) const override {
    return Encoder::FlopsPerToken(seq_len) + 6 * config().width * PatchWidth(config().image);
  }

 private:
  Tensor Pool(const Tensor& firsts, const Dropout&) const override { return norm_(firsts); }

  Tensor Embeddings(const ModelInput& input, const Sequences& sequences) const override {
    std::vector<int32_t> patch_of_token, class_of_token;  // -1 for a token of the other kind.
    for (int32_t next = 0; const int32_t place : input.ids) {
      patch_of_token.push_back(place == 0 ? -1 : next++);
      class_of_token.push_back(place == 0 ? 0 : -1);
    }
    const Tensor patches = TakeRows(patches_(Patches(input)), patch_of_token);
    const Tensor tokens = patches + Embed(class_token_, Tensor::FromInts(device(), class_of_token));
    return tokens + Embed(positions_, sequences.positions());
  }

  // Gives the normalised pixels as [B * patches, 3 * patch * patch].
  Tensor Patches(const ModelInput& input) const {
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

  Affine patches_;
  Tensor class_token_, positions_;
  AffineNorm norm_;
};

void DescribeVit(ModelConfig& c, Fields& f) {
  c.moe.activation = {Activation::Kind::kGelu};
  f.Section("image", c.image);
  c.context = c.vocab_size = 1 + c.image.patches();
  f.Require(c.context <= Noise::kMostPositions, "image.patch", "gives too many patches");
  Encoder::Describe(c, f);
}

}  // namespace

Family VitFamily() {
  return {"vit",
          /*reads_left_to_right=*/false,
          /*reads_images=*/true, DescribeVit, BuildModel<Vit>};
}

void ImageConfig::Describe(Fields& f) {
  f.Add("size", size, "The side of the square that the model sees, in pixels.")
      .Between(1, 4096)
      .Affects(Impact::kShapes);
  f.Add("patch", patch, "The side of a patch.").Between(1, 256).Affects(Impact::kShapes);
  f.Require(size % patch == 0, "patch", "({}) must divide model.image.size ({})", patch, size);
  f.Add("resize", resize, "A photo is resized to this, and its centre cut out. Default: size.")
      .Between(size, 8192)
      .Otherwise(size);
  f.Add("keep_aspect", keep_aspect, "Resize only the shorter side to `resize`, in place of both.");
  f.Choice("filter", filter, {"bilinear", "bicubic"}, "The filter for resizing.");
  f.Add("mean", mean, "The means to take from red, green and blue, on a scale from 0 to 1.");
  f.Require(mean.size() == 3, "mean", "must be three numbers");
  f.Add("std", deviation, "The deviations to divide them by after that.");
  f.Require(deviation.size() == 3 && std::ranges::min(deviation) > 0, "std",
            "must be three numbers above 0");
}

}  // namespace starmoe
