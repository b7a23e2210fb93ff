#include "layers/models/classifier.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

ClassifierInput ClassifierInput::OfImages(std::vector<int32_t> pixels, const ImageConfig& image) {
  const int64_t images = std::ssize(pixels) / (image.size * image.size), each = 1 + image.patches();
  ClassifierInput input{.lengths = std::vector(images, each), .pixels = std::move(pixels)};
  for (int64_t t = 0; t < images * each; ++t) input.ids.push_back(static_cast<int32_t>(t % each));
  return input;
}

Classifier::Classifier(const ModelConfig& config, NormPlace norm_place, const Scope& scope)
    : Model(config, scope), norm_place_(norm_place) {
  const int64_t width = config.width, labels = std::ssize(config.labels);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const Scope block = scope.Child(fmt::format("layers.{}", layer));
    blocks_.push_back({layer, AffineNorm("attention_norm", width, config.norm_eps, block),
                       Affine("attention.qkv", width, 3 * width, config.init_std, block),
                       Affine("attention.out", width, width, config.init_std, block),
                       AffineNorm("ffn_norm", width, config.norm_eps, block),
                       NewFfn(layer, block)});
  }
  if (labels == 0) return;
  head_ = scope.Parameter("head", {labels, width}, Normal(config.init_std));
  head_bias_ = scope.Parameter("head_bias", {labels}, Constant(0));
}

Tensor Classifier::Forward(const ClassifierInput& input, const Pass& pass) const {
  STARMOE_CHECK(head_, "this model has no labels");
  const ModelConfig& c = config();
  const Rows all{Sequences::Packed(device(), input.ids, input.lengths)}, firsts = FirstRows(input);
  Tensor x = Drop(Embeddings(input, all.sequences),
                  pass.dropouts.OfElements("embeddings", c.dropout, all.sequences));
  // After the last attention only the first tokens matter, unless a router has to see the others.
  const bool narrows = !c.moe.Has(c.layers - 1);
  for (const Block& block : blocks_) {
    const Rows& wanted = narrows && &block == &blocks_.back() ? firsts : all;
    const auto run = [this, &block, x, sequences = all.sequences, wanted, pass] {
      return Forward(block, x, sequences, wanted, pass);
    };
    x = pass.recompute ? Recompute(run) : run();
  }
  const Tensor pooled = Pool(narrows ? x : firsts.Of(x),
                             pass.dropouts.OfElements("pooled", c.dropout, firsts.sequences));
  return AddBias(Linear(Cast(pooled, DType::kF32), head_), head_bias_);
}

Classifier::Rows Classifier::FirstRows(const ClassifierInput& input) const {
  std::vector<int32_t> places, ids;
  for (int64_t start = 0; const int64_t length : input.lengths) {
    places.push_back(static_cast<int32_t>(start));
    ids.push_back(input.ids[start]);
    start += length;
  }
  return {Sequences::Packed(device(), ids, std::vector<int64_t>(ids.size(), 1)), places};
}

Tensor Classifier::Forward(const Block& block, const Tensor& x, const Sequences& sequences,
                           const Rows& wanted, const Pass& pass) const {
  const ModelConfig& c = config();
  const Dropouts& dropouts = pass.dropouts;
  const auto named = [&](const char* what) { return fmt::format("{}/{}", block.layer, what); };
  const double path_rate = c.drop_path * static_cast<double>(block.layer) /
                           static_cast<double>(std::max<int64_t>(1, c.layers - 1));
  const auto enter = [&](const Tensor& stream, const AffineNorm& norm) {
    return norm_place_ == NormPlace::kBefore ? norm(stream) : stream;
  };
  const auto leave = [&](const Tensor& stream, Tensor branch, const AffineNorm& norm,
                         const std::string& name) {
    branch = Drop(std::move(branch), dropouts.OfElements(name, c.dropout, wanted.sequences));
    branch =
        Drop(std::move(branch), dropouts.OfSequences(name + "/path", path_rate, wanted.sequences));
    return norm_place_ == NormPlace::kAfter ? norm(stream + branch) : stream + branch;
  };

  const Tensor attended =
      PackedAttention(block.qkv(enter(x, block.attention_norm)), sequences, c.head_layout(),
                      dropouts.OfElements(named("weights"), c.attention_dropout, sequences));
  const Tensor h =
      leave(wanted.Of(x), block.out(wanted.Of(attended)), block.attention_norm, named("attention"));
  const double expert_rate = c.moe.Has(block.layer) ? c.moe.expert_dropout : 0;
  return leave(h,
               Apply(block.ffn, enter(h, block.ffn_norm), wanted.sequences, pass,
                     dropouts.OfElements(named("experts"), expert_rate, wanted.sequences)),
               block.ffn_norm, named("ffn"));
}

}  // namespace starmoe
