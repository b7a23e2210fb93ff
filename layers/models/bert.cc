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
        positions_(scope.Weight("positions", {c.context, c.width}, Normal(c.init_std))),
        segments_(scope.Weight("segments", {c.segments, c.width}, Normal(c.init_std))),
        embedding_norm_("embedding_norm", c.width, c.norm_eps, scope),
        pooler_("pooler", c.width, c.width, c.init_std, scope.As(Role::kPooler)) {}

 private:
  Tensor Embeddings(const ModelInput& input, const Sequences& sequences) const override {
    STARMOE_CHECK(input.segments.size() == input.ids.size() &&
                  sequences.rows_each() <= config().context);
    const Tensor words = Embed(embedding_, sequences.ids());
    const Tensor typed = words + Embed(segments_, Tensor::FromInts(device(), input.segments));
    return embedding_norm_(typed + Embed(positions_, sequences.positions()));
  }

  Tensor Pool(const Tensor& firsts, const Dropout& dropout) const override {
    const Tensor x = Cast(pooler_(firsts), DType::kF32);
    return Drop(2 * Sigmoid(2 * x) - 1, dropout);  // tanh(x) = 2 sigmoid(2x) - 1.
  }

  Tensor embedding_, positions_, segments_;
  AffineNorm embedding_norm_;
  Affine pooler_;
};

void DescribeBert(ModelConfig& c, Fields& f) {
  f.Add("vocab_size", c.vocab_size, "The number of tokens; 0 takes the tokenizer's.")
      .Between(0, 1 << 24)
      .Affects(c.vocab_size > 0 ? Impact::kShapes : Impact::kRun);
  f.Add("context", c.context, "The number of positions that have an embedding.")
      .Between(1, Noise::kMostPositions)
      .Otherwise(512)
      .Affects(Impact::kShapes);
  f.Add("segments", c.segments, "The number of token types; 2 tells the texts of a pair apart.")
      .Between(1, 256)
      .Affects(Impact::kShapes);
  Encoder::Describe(c, f);
}

}  // namespace

// The published MoE versions of BERT have the experts' dropout before GELU.
Family BertFamily() {
  return {"bert",
          /*reads_left_to_right=*/false,
          /*reads_images=*/false,
          Activation::kDroppedGelu,
          DescribeBert,
          BuildModel<Bert>};
}

}  // namespace starmoe
