#include "engine/base/error.h"
#include "engine/ops/math.h"
#include "layers/models/encoder.h"
#include "layers/models/family.h"

namespace starmoe {
namespace {

class Bert final : public Encoder {
 public:
  Bert(const ModelConfig& c, const Scope& scope)
      : Encoder(c, NormPlace::kAfter, scope),
        embedding_(scope.Weight("embedding", {c.vocab_size, c.width}, Normal(c.init_std))),
        positions_(
            scope.Weight("positions", {c.first_position + c.context, c.width}, Normal(c.init_std))),
        segments_(c.segments > 0
                      ? scope.Weight("segments", {c.segments, c.width}, Normal(c.init_std))
                      : Tensor()),
        embedding_norm_("embedding_norm", c.width, c.norm_eps, scope),
        pooler_("pooler", c.width, c.width, c.init_std, scope.As(Role::kPooler)) {}

 private:
  Tensor Embeddings(const ModelInput& input, const Sequences& sequences) const override {
    STARMOE_CHECK(input.segments.size() == input.ids.size() &&
                  sequences.rows_each() <= config().context);
    Tensor words = Embed(embedding_, sequences.ids());
    if (segments_) words = words + Embed(segments_, Tensor::FromInts(device(), input.segments));
    std::vector<int32_t> rows;
    for (const int64_t length : input.lengths) {
      for (int64_t i = 0; i < length; ++i)
        rows.push_back(static_cast<int32_t>(config().first_position + i));
    }
    return embedding_norm_(words + Embed(positions_, Tensor::FromInts(device(), rows)));
  }

  Tensor Pool(const Tensor& firsts, const Dropout& dropout) const override {
    const Tensor x = Cast(pooler_(firsts), DType::kF32);
    return Drop(config().pooler == "relu" ? Maximum(x, 0) : Tanh(x), dropout);
  }

  Tensor embedding_, positions_, segments_;
  AffineNorm embedding_norm_;
  Affine pooler_;
};

void DescribeBert(ModelConfig& c, Fields& f) {
  // The published MoE versions of BERT have the experts' dropout before GELU.
  c.moe.activation = {Activation::Kind::kDroppedGelu};
  f.Add("vocab_size", c.vocab_size, "The number of tokens; 0 takes the tokenizer's.")
      .Between(0, 1 << 24)
      .Affects(c.vocab_size > 0 ? Impact::kShapes : Impact::kRun);
  f.Add("context", c.context, "The number of positions that have an embedding.")
      .Between(1, Noise::kMostPositions)
      .Otherwise(512)
      .Affects(Impact::kShapes);
  f.Add("segments", c.segments,
        "The number of token types; 2 tells the texts of a pair apart, and 0 has no table of them.")
      .Between(0, 256)
      .Affects(Impact::kShapes);
  f.Add("first_position", c.first_position,
        "Unused rows at the start of the positions' table; RoBERTa has 2.")
      .Between(0, 1 << 24)
      .Affects(Impact::kShapes);
  f.Choice("pooler", c.pooler, {"tanh", "relu"}, "The activation of the layer before the head.");
  Encoder::Describe(c, f);
}

}  // namespace

Family BertFamily() {
  return {"bert",
          /*reads_left_to_right=*/false,
          /*reads_images=*/false, DescribeBert, BuildModel<Bert>};
}

}  // namespace starmoe
