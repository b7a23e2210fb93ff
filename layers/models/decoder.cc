#include "layers/models/decoder.h"

#include "engine/base/error.h"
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

MixerSetup MixerSetupOf(const ModelConfig& c) {
  return {c.width, c.norm_eps, c.init_std, c.output_init_std, c.head_layout(), c.attention, c.rope};
}

// Lays each sequence's entries out in `rows_each` rows, with zeros after them.
std::vector<int32_t> Padded(std::span<const int32_t> entries, std::span<const int64_t> lengths,
                            int64_t rows_each) {
  std::vector<int32_t> padded(lengths.size() * rows_each);
  for (int64_t b = 0, first = 0; b < std::ssize(lengths); first += lengths[b++]) {
    std::copy_n(&entries[first], lengths[b], &padded[b * rows_each]);
  }
  return padded;
}

void DescribeDecoder(ModelConfig& c, Fields& f) {
  f.Add("kv_heads", c.kv_heads, "The number of key and value heads. Default: heads.")
      .AtLeast(1)
      .Otherwise(c.heads)
      .Affects(Impact::kShapes);
  f.Require(c.heads % c.kv_heads == 0, "kv_heads", "({}) must divide model.heads ({})", c.kv_heads,
            c.heads);
  f.Add("head_dim", c.head_dim, "A head's width. Default: width / heads.")
      .Between(2, 4096)
      .Otherwise(c.width % c.heads == 0 ? c.width / c.heads : 0)
      .Affects(Impact::kShapes);
  f.Require(c.head_dim > 0, "heads",
            "({}) must divide model.width ({}), unless model.head_dim is set", c.heads, c.width);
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
  c.rope.Describe(f);
  c.attention.Describe(f);
  f.Add("attention_dropout", c.attention_dropout,
        "An imported model's rate. It must be 0 for training.")
      .Between(0, 1)
      .ChangesLogits(false);
  c.decoder.Describe(f);
  const std::string& activation = c.decoder.activation;
  c.moe.activation = {Activation::Kind::kGated, c.decoder.ffn_bias,
                      activation == "silu" ? Glu()
                      : activation == "gelu_tanh"
                          ? Glu::TanhGelu()
                          : Glu::Clamped(static_cast<float>(c.decoder.activation_limit))};
  if (c.head_dim == 0 || !f.reading()) return;
  for (MixerChoice& mixer : c.mixers) mixer.AsJustRead().Settle(MixerSetupOf(c), f);
}

}  // namespace

void DecoderOptions::Describe(Fields& f) {
  f.Choice("activation", activation, {"silu", "gelu_tanh", "clamped_silu"},
           "The gate's activation in every feed-forward network: SwiGLU's, Gemma's or gpt-oss's.");
  f.Add("activation_limit", activation_limit, "The bound that clamped_silu puts on its inputs.")
      .Above(0)
      .ChangesLogits(activation == "clamped_silu");
  f.Add("ffn_bias", ffn_bias, "Give every feed-forward network and expert biases.")
      .Affects(Impact::kShapes);
  f.Add("post_norms", post_norms, "Also normalise what each mixer and feed-forward part adds.")
      .Affects(Impact::kShapes);
  f.Add("layer_scales", layer_scales,
        "Multiply the stream after each layer by a stored number, which is not trained.")
      .Affects(Impact::kShapes);
  f.Add("embedding_scale", embedding_scale, "A factor on the embeddings.").Above(0);
  f.Add("residual_scale", residual_scale, "A factor on what each mixer and feed-forward part adds.")
      .Above(0);
  f.Add("logit_divisor", logit_divisor, "The logits are divided by this.").Above(0);
  f.Add("logit_cap", logit_cap,
        "A token's logit z then becomes this times tanh(z / this); 0 for no cap.")
      .AtLeast(0);
}

Family LlamaFamily() {
  return {"llama", /*reads_left_to_right=*/true, /*reads_images=*/false, DescribeDecoder,
          BuildModel<Decoder>};
}

Decoder::Decoder(const ModelConfig& c, const Scope& scope) : Model(c, scope) {
  const Shape table = {c.vocab_size, c.width};
  embedding_ = scope.As(Role::kEmbedding).Weight("embedding", table, Normal(c.embedding_init_std));
  MixerSetup setup = MixerSetupOf(c);
  setup.rope_tables = std::make_shared<RopeTables>(device(), c.rope.scaling.Magnitude());
  for (const LayerSpec& spec : c.LayerSpecs()) {
    const Scope own = scope.Layer(spec.index);
    const std::string& mixer = spec.mixer.type();
    layers_.push_back(
        {spec.index, NewRmsNorm(mixer + "_norm", c.width, own),
         spec.mixer->NewMixer(setup, own.Child(mixer).As(Role::kMixer)),
         spec.moe && spec.moe->separate_norms ? Tensor() : NewRmsNorm("ffn_norm", c.width, own),
         NewFfn(spec, own)});
    Layer& layer = layers_.back();
    if (c.decoder.layer_scales) layer.scale = own.As(Role::kNorm).State("scale", {1}, Constant(1));
    if (!c.decoder.post_norms) continue;
    layer.mixer_post_norm = NewRmsNorm(mixer + "_post_norm", c.width, own);
    layer.ffn_post_norm = NewRmsNorm("ffn_post_norm", c.width, own);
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
  const std::vector<int32_t> padded = Padded(input.ids, input.lengths, rows_each);
  if (!input.shared.empty()) {
    STARMOE_CHECK(input.document_positions.empty());
    const SharedPrefixes prefixes(device(), padded, rows_each, input.lengths, input.shared);
    const Tensor states = Forward(
        prefixes.distinct(), {.driver = pass.driver, .prefixes = &prefixes, .stage = pass.stage});
    return states ? prefixes.whole().Strip(prefixes.Unfold(states)) : states;
  }
  Sequences sequences(device(), padded, rows_each, input.lengths);
  if (!input.document_positions.empty())
    sequences.SetDocuments(Padded(input.document_positions, input.lengths, rows_each));
  const Tensor states = Forward(sequences, pass);
  return states ? sequences.Strip(states) : states;
}

Tensor Decoder::Forward(const Sequences& sequences, const Pass& pass) const {
  const ModelConfig& c = config();
  const Stage span = pass.Span(c.layers);
  // Gemma was trained with its factor rounded to the weights' type.
  const auto factor = static_cast<float>(c.decoder.embedding_scale);
  Residual x{span.stream ? span.stream
                         : Scaled(Embed(embedding_, sequences.padded_ids()),
                                  IsBf16Float(embedding_.dtype()) ? float{BF16(factor)} : factor)};
  for (const Layer& layer : std::span(layers_).first(span.stop).subspan(span.first)) {
    Fetch(layer.index);
    const auto summed = [this, &layer, x, sequences, pass] {
      return RunLayer(layer, x, sequences, pass).Total();
    };
    x = pass.recompute ? Residual{Recompute(summed)} : RunLayer(layer, x, sequences, pass);
  }
  if (span.stop < c.layers) return pass.Pause(x.Total());
  return AddRmsNorm(x.sum, x.pending, Scaled(norm_, 1 / c.decoder.logit_divisor),
                    static_cast<float>(c.norm_eps))
      .normed;
}

Tensor Decoder::Residual::Total() const { return pending ? sum + pending : sum; }

Decoder::Residual Decoder::RunLayer(const Layer& layer, const Residual& x,
                                    const Sequences& sequences, const Pass& pass) const {
  const auto eps = static_cast<float>(config().norm_eps);
  const auto added = [&](const Tensor& branch, const Tensor& post_norm) {
    return Scaled(post_norm ? RmsNorm(branch, post_norm, eps) : branch,
                  config().decoder.residual_scale);
  };
  NormedSum h = AddRmsNorm(x.sum, x.pending, layer.mixer_norm, eps);
  h = AddRmsNorm(
      h.sum,
      added(Mix(*layer.mixer, layer.index, h.normed, sequences, pass), layer.mixer_post_norm),
      layer.ffn_norm ? layer.ffn_norm : Tensor::Full(device(), {config().width}, 1), eps);
  const Residual y{h.sum, added(Apply(layer.ffn, h.normed, sequences, pass), layer.ffn_post_norm)};
  return layer.scale ? Residual{Scaled(y.Total(), layer.scale)} : y;
}

// A head for labels sees only one token of each sequence, so it is not counted.
int64_t Decoder::FlopsPerToken(int64_t seq_len) const {
  int64_t flops = ffn_flops() + (config().PredictsTokens() ? 6 * head_.size() : 0);
  for (const Layer& layer : layers_) flops += layer.mixer->FlopsPerToken(seq_len);
  return flops;
}

}  // namespace starmoe
