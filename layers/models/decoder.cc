#include "layers/models/decoder.h"

#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/ops/pointwise.h"
#include "engine/tensor/tape.h"
#include "layers/models/family.h"

namespace starmoe {
namespace {

Tensor NewRmsNorm(const std::string& name, int64_t width, const Scope& scope, double gain = 1) {
  return scope.As(Role::kNorm).Parameter(name, {width}, Constant(static_cast<float>(gain)));
}

Tensor Mix(const Mixer& mixer, int64_t layer, const Tensor& x, const Sequences& sequences,
           const Pass& pass) {
  if (pass.prefixes != nullptr) return mixer.ForwardShared(x, *pass.prefixes);
  SequenceCache* cache = pass.cache;
  if (cache == nullptr) return mixer.Forward(x, sequences);
  Mixer::Cache& own = cache->layers[layer];
  if (!own) own = mixer.NewCache(cache->max_length);
  return own(x);
}

void DescribeDecoder(ModelConfig& c, Fields& f) {
  f.Add("kv_heads", c.kv_heads, "The number of key and value heads. Default: heads.")
      .AtLeast(1)
      .Otherwise(c.heads)
      .Affects(Impact::kShapes);
  f.Require(c.heads % c.kv_heads == 0, "kv_heads", "({}) must divide model.heads ({})", c.kv_heads,
            c.heads);
  f.Add("head_dim", c.head_dim, "A head's width, which must be even. Default: width / heads.")
      .Between(2, 4096)
      .Otherwise(c.width % c.heads == 0 ? c.width / c.heads : 0)
      .Affects(Impact::kShapes);
  f.Require(c.head_dim > 0, "heads",
            "({}) must divide model.width ({}), unless model.head_dim is set", c.heads, c.width);
  f.Require(c.head_dim % 2 == 0, "heads",
            "are each {} wide (model.head_dim), but rotary positions need an even width",
            c.head_dim);
  f.Add("vocab_size", c.vocab_size,
        "The number of tokens; 0 takes the tokenizer's. With no tokenizer it is 8192 for text, and "
        "for shards the next multiple of 128 above their largest id.")
      .Between(0, 1 << 24)
      .Affects(c.vocab_size > 0 ? Impact::kShapes : Impact::kRun);
  f.Add("context", c.context,
        "The longest sequence that the model is made for, if above data.seq_len. It applies to "
        "generate, zero-shot tasks and export.")
      .AtLeast(0)
      .ChangesLogits(false);
  f.Sections("mixers", c.mixers,
             "The layers' mixers, as sections with a type. The list repeats to fill the layers.")
      .Affects(Impact::kShapes);
  f.Require(!c.mixers.empty(), "mixers", "must list a mixer");
  f.Add("tie_embeddings", c.tie_embeddings, "Use the embedding as the output head.")
      .Affects(Impact::kShapes);
  f.Add("padding_token", c.padding_token,
        "A classifier reads the last token that is not this one; -1 if none pads.")
      .AtLeast(-1)
      .Affects(c.labels.empty() ? Impact::kRecords : Impact::kRun)
      .ChangesLogits(!c.labels.empty());
  f.Add("rope_theta", c.rope_theta, "The base of the rotary frequencies.").Above(0);
  f.Section("rope_scaling", c.rope_scaling);
  c.attention.Describe(f);
}

}  // namespace

Family LlamaFamily() {
  return {
      "llama",         /*reads_left_to_right=*/true, /*reads_images=*/false, Activation::kSwiGlu,
      DescribeDecoder, BuildModel<Decoder>};
}

Decoder::Decoder(const ModelConfig& c, const Scope& scope) : Model(c, scope) {
  const Shape table = {c.vocab_size, c.width};
  embedding_ = scope.As(Role::kEmbedding).Weight("embedding", table, Normal(c.embedding_init_std));
  const MixerSetup setup{
      c.width,
      c.norm_eps,
      c.init_std,
      c.output_init_std,
      c.head_layout(),
      c.attention,
      std::make_shared<RopeRows>(device(), c.head_dim, c.rope_theta, c.rope_scaling)};
  for (const LayerSpec& spec : c.LayerSpecs()) {
    const Scope own = scope.Layer(spec.index);
    const std::string& mixer = spec.mixer.type();
    layers_.push_back({spec.index, static_cast<float>(spec.norm_eps),
                       NewRmsNorm(mixer + "_norm", c.width, own),
                       spec.mixer->NewMixer(setup, own.Child(mixer).As(Role::kMixer)),
                       NewRmsNorm("ffn_norm", c.width, own), NewFfn(spec, own)});
  }
  // A tied head is as large as the embeddings, so the norm before it starts that much smaller.
  const bool shrinks = c.tie_embeddings && c.PredictsTokens() && c.embedding_init_std > c.init_std;
  norm_ = NewRmsNorm("norm", c.width, scope, shrinks ? c.init_std / c.embedding_init_std : 1);
  const Scope head = scope.As(Role::kHead);
  if (c.PredictsTokens()) {
    head_ = c.tie_embeddings ? embedding_ : head.Weight("head", table, Normal(c.init_std));
  } else {
    head_ = head.Parameter("score", {std::ssize(c.labels), c.width}, Normal(c.init_std));
  }
}

Tensor Decoder::States(const ModelInput& input, const Pass& pass) const {
  const int64_t rows_each = RoundUp(std::ranges::max(input.lengths), input.length_multiple);
  std::vector<int32_t> padded(input.lengths.size() * rows_each);
  for (int64_t b = 0, first = 0; b < std::ssize(input.lengths); first += input.lengths[b++]) {
    std::copy_n(&input.ids[first], input.lengths[b], &padded[b * rows_each]);
  }
  if (!input.shared.empty()) {
    const SharedPrefixes prefixes(device(), padded, rows_each, input.lengths, input.shared);
    const Tensor states =
        Forward(prefixes.distinct(), {.driver = pass.driver, .prefixes = &prefixes});
    return prefixes.whole().Strip(prefixes.Unfold(states));
  }
  const Sequences sequences(device(), padded, rows_each, input.lengths);
  return sequences.Strip(Forward(sequences, pass));
}

Tensor Decoder::Forward(const Sequences& sequences, const Pass& pass) const {
  Residual x{Embed(embedding_, sequences.padded_ids())};
  for (const Layer& layer : layers_) {
    const auto summed = [&layer, x, sequences, pass] {
      const Residual y = RunLayer(layer, x, sequences, pass);
      return y.sum + y.pending;
    };
    x = pass.recompute ? Residual{Recompute(summed)} : RunLayer(layer, x, sequences, pass);
  }
  return AddRmsNorm(x.sum, x.pending, norm_, static_cast<float>(config().norm_eps)).normed;
}

Decoder::Residual Decoder::RunLayer(const Layer& layer, const Residual& x,
                                    const Sequences& sequences, const Pass& pass) {
  NormedSum h = AddRmsNorm(x.sum, x.pending, layer.mixer_norm, layer.norm_eps);
  h = AddRmsNorm(h.sum, Mix(*layer.mixer, layer.index, h.normed, sequences, pass), layer.ffn_norm,
                 layer.norm_eps);
  return {h.sum, Apply(layer.ffn, h.normed, sequences, pass)};
}

// A head for labels sees only one token of each sequence, so it is not counted.
int64_t Decoder::FlopsPerToken(int64_t seq_len) const {
  int64_t flops = ffn_flops() + (config().PredictsTokens() ? 6 * head_.size() : 0);
  for (const Layer& layer : layers_) flops += layer.mixer->FlopsPerToken(seq_len);
  return flops;
}

}  // namespace starmoe
