#include "layers/models/encoder.h"

#include <algorithm>

#include "engine/ops/math.h"
#include "engine/tensor/tape.h"

namespace starmoe {

void Encoder::Describe(ModelConfig& c, Fields& f) {
  f.Require(c.width % c.heads == 0, "heads", "({}) must divide model.width ({})", c.heads, c.width);
  c.kv_heads = c.heads;
  c.head_dim = c.width / c.heads;
  const auto add_rate = [&](const char* key, double& rate, const char* help) {
    f.Add(key, rate, help).Between(0, kMostDropout).ChangesLogits(false);
  };
  add_rate(
      "dropout", c.dropout,
      "The dropout rate of the embeddings, of what each branch adds, and of BERT's pooled output.");
  add_rate("attention_dropout", c.attention_dropout, "The dropout rate of attention's weights.");
  add_rate("drop_path", c.drop_path,
           "The rate at which whole branches are dropped in the last layer. It rises from 0 in the "
           "first.");
}

Encoder::Encoder(const ModelConfig& config, NormPlace norm_place, const Scope& scope)
    : Model(config, scope), norm_place_(norm_place) {
  const int64_t width = config.width, labels = std::ssize(config.labels);
  for (const LayerSpec& spec : config.LayerSpecs()) {
    const Scope own = scope.Layer(spec.index).As(Role::kMixer);
    blocks_.push_back(
        {spec.index, AffineNorm("attention_norm", width, spec.norm_eps, own),
         Affine("attention.qkv", width, 3 * width, config.init_std, own, {width, width, width}),
         Affine("attention.out", width, width, config.output_init_std, own),
         AffineNorm("ffn_norm", width, spec.norm_eps, own), NewFfn(spec, own)});
  }
  if (labels == 0) return;
  head_ = scope.As(Role::kHead).Parameter("head", {labels, width}, Normal(config.init_std));
  head_bias_ = scope.As(Role::kHead).Parameter("head_bias", {labels}, Constant(0));
}

// Attention has four projections, and two matmuls against all positions. The head sees only one
// token of each sequence, so it is not counted.
int64_t Encoder::FlopsPerToken(int64_t seq_len) const {
  const ModelConfig& c = config();
  return ffn_flops() + 6 * c.layers * c.width * (4 * c.width + 2 * seq_len);
}

Tensor Encoder::States(const ModelInput& input, const Pass& pass) const {
  const ModelConfig& c = config();
  const Rows all{Sequences::Packed(device(), input.ids, input.lengths)}, firsts = FirstRows(input);
  const Stage span = pass.Span(c.layers);
  Tensor x = span.stream ? span.stream
                         : Drop(Embeddings(input, all.sequences),
                                pass.dropouts.OfElements("embeddings", c.dropout, all.sequences));
  // After the last attention only the first tokens matter, unless a router has to see the others.
  const bool narrows = !c.moe.Has(c.layers - 1);
  for (const Block& block : std::span(blocks_).first(span.stop).subspan(span.first)) {
    Fetch(block.layer);
    const Rows& wanted = narrows && &block == &blocks_.back() ? firsts : all;
    const auto run = [this, &block, x, sequences = all.sequences, wanted, pass] {
      return RunBlock(block, x, sequences, wanted, pass);
    };
    x = pass.recompute ? Recompute(run) : run();
  }
  if (span.stop < c.layers) return pass.Pause(x);
  return Pool(narrows ? x : firsts.Of(x),
              pass.dropouts.OfElements("pooled", c.dropout, firsts.sequences));
}

Encoder::Rows Encoder::FirstRows(const ModelInput& input) const {
  std::vector<int32_t> places, ids;
  for (int64_t start = 0; const int64_t length : input.lengths) {
    places.push_back(static_cast<int32_t>(start));
    ids.push_back(input.ids[start]);
    start += length;
  }
  return {Sequences::Packed(device(), ids, std::vector<int64_t>(ids.size(), 1)), places};
}

Tensor Encoder::RunBlock(const Block& block, const Tensor& x, const Sequences& sequences,
                         const Rows& wanted, const Pass& pass) const {
  const ModelConfig& c = config();
  const Dropouts& dropouts = pass.dropouts;
  const auto named = [&](const char* what) { return fmt::format("{}/{}", block.layer, what); };
  const double path_rate = c.drop_path * static_cast<double>(block.layer) /
                           static_cast<double>(std::max<int64_t>(1, c.layers - 1));
  const auto enter = [&](const Tensor& stream, const AffineNorm& norm) {
    return norm_place_ == NormPlace::kBefore ? norm(stream) : stream;
  };
  const auto leave = [&](const Tensor& stream, Tensor branch, const Tensor& bias,
                         const AffineNorm& norm, const std::string& name) {
    const Dropout dropout = dropouts.OfElements(name, c.dropout, wanted.sequences);
    const Dropout path = dropouts.OfSequences(name + "/path", path_rate, wanted.sequences);
    if (path.rate > 0 && bias) branch = AddBias(std::move(branch), bias);
    const Tensor sum = path.rate > 0 ? stream + Drop(Drop(std::move(branch), dropout), path)
                                     : AddBranch(stream, std::move(branch), bias, dropout);
    return norm_place_ == NormPlace::kAfter ? norm(sum) : sum;
  };

  const Tensor attended =
      PackedAttention(block.qkv(enter(x, block.attention_norm)), sequences, c.head_layout(),
                      dropouts.OfElements(named("weights"), c.attention_dropout, sequences));
  const Tensor h = leave(wanted.Of(x), block.out.Unbiased(wanted.Of(attended)), block.out.bias(),
                         block.attention_norm, named("attention"));
  const Tensor normed = enter(h, block.ffn_norm);
  if (const auto* dense = std::get_if<FeedForward>(&block.ffn)) {
    return leave(h, dense->Unbiased(normed), dense->output_bias(), block.ffn_norm, named("ffn"));
  }
  const Dropout in_experts =
      dropouts.OfElements(named("experts"), c.moe.expert_dropout, wanted.sequences);
  return leave(h, Apply(block.ffn, normed, wanted.sequences, pass, in_experts), {}, block.ffn_norm,
               named("ffn"));
}

}  // namespace starmoe
