#include "layers/models/model_config.h"

#include <limits>

#include "layers/models/family.h"

namespace starmoe {
namespace {

const std::vector<Family>& Families() {
  static const std::vector<Family> families = {LlamaFamily(), BertFamily(), VitFamily()};
  return families;
}

const Family& FamilyOf(const ModelConfig& config) {
  return *std::ranges::find(Families(), config.family, &Family::name);
}

// With all weights alike, the blocks' outputs soon swamp the embeddings with one vector that every
// token shares. Routers then cannot tell tokens apart, and training is chaotic.
void DescribeInitialWeights(ModelConfig& c, Fields& f) {
  const auto add = [&](const char* key, double& value, double otherwise, const char* help) {
    f.Add(key, value, help).AtLeast(0).Otherwise(otherwise).ChangesLogits(false);
  };
  add("init_std", c.init_std, c.init_std, "The standard deviation of initial weights.");
  if (!c.ReadsLeftToRight()) {
    return add("output_init_std", c.output_init_std, c.init_std,
               "The initial deviation of the blocks' output projections. Default: init_std.");
  }
  // A tied head learns slowly if it is that large.
  const bool stable =
      c.prefers_stable_init && !f.Gives("init_std") && c.init_from.empty() && !c.tie_embeddings;
  add("embedding_init_std", c.embedding_init_std, stable ? 1 : c.init_std,
      "The embeddings' initial deviation. Default: 1, or init_std if that, init_from or "
      "tie_embeddings "
      "is given.");
  add("output_init_std", c.output_init_std, stable ? 0 : c.init_std,
      "The initial deviation of the blocks' output projections. Default: 0, or init_std if "
      "the embeddings' is.");
}

}  // namespace

void ModelConfig::Describe(Fields& f) {
  std::vector<std::string> names;
  for (const Family& known : Families()) names.push_back(known.name);
  f.Choice("family", family, names,
           "The architecture. llama has pre-RMSNorm, RoPE, grouped-query attention and SwiGLU. "
           "Default: the task's.")
      .Affects(Impact::kShapes);
  f.Add("init_from", init_from,
        "A run, checkpoint, Hugging Face folder or hub name to take the shape, router and weights "
        "from, or to upcycle.")
      .AsPath()
      .Affects(Impact::kResult)
      .ChangesLogits(false);
  const bool is_small = ReadsLeftToRight();  // Encoders default to the size of BERT-base and ViT-B.
  f.Add("layers", layers, "The number of layers.")
      .Between(1, kMostLayers)
      .Otherwise(is_small ? 4 : 12);
  f.Add("width", width, "The width of the residual stream.")
      .Between(1, kMostWidth / 4)
      .Otherwise(is_small ? 256 : 768)
      .Affects(Impact::kShapes);
  f.Add("heads", heads, "The number of query heads.")
      .Between(1, 4096)
      .Otherwise(is_small ? 4 : 12)
      .Affects(Impact::kShapes);
  const bool has_dense_layers = std::ssize(moe.layers) < layers;
  f.Add("ffn_width", ffn_width, "The inner width of dense layers. Default: 4 * width.")
      .Between(1, kMostWidth)
      .Otherwise(4 * width)
      .Affects(has_dense_layers ? Impact::kShapes : Impact::kRun)
      .ChangesLogits(has_dense_layers);
  FamilyOf(*this).describe(*this, f);
  f.Add(
      "labels", labels,
      "The names of a classifier's outputs. A single one makes it a regression, by squared error. "
      "Default: the data's.");
  f.Add("norm_eps", norm_eps, "The norms add this under the root.").Above(0);
  DescribeInitialWeights(*this, f);
  moe.model_init_std = init_std;
  moe.model_layers = layers;
  moe.model_width = width;
  moe.model_ffn_width = ffn_width;
  moe.model_norm_eps = norm_eps;
  f.Section("moe", moe).ChangesLogits(!moe.layers.empty());
}

void ModelConfig::PreferFamily(const std::function<bool(const ModelConfig&)>& suits) {
  for (const Family& known : Families()) {
    family = known.name;
    if (suits(*this)) return;
  }
}

std::string ModelConfig::WhyUntrainable() const {
  if (!ReadsLeftToRight() || attention_dropout == 0) return "";
  return fmt::format(
      "model.attention_dropout is {}, which is not implemented for decoders; set it to 0",
      attention_dropout);
}

bool ModelConfig::ReadsImages() const { return FamilyOf(*this).reads_images; }
bool ModelConfig::ReadsLeftToRight() const { return FamilyOf(*this).reads_left_to_right; }

int64_t ModelConfig::LongestSequence() const {
  return ReadsLeftToRight() ? std::numeric_limits<int64_t>::max() : context;
}

std::vector<LayerSpec> ModelConfig::LayerSpecs() const {
  std::vector<LayerSpec> specs;
  for (int64_t i = 0; i < layers; ++i) {
    specs.push_back({i, mixers[i % mixers.size()], norm_eps, {moe.activation, width, ffn_width}});
    if (moe.Has(i)) specs.back().moe = moe.OfLayer(i);
  }
  return specs;
}

std::unique_ptr<Model> NewModel(const ModelConfig& config, const Scope& scope) {
  return FamilyOf(config).build(config, scope);
}

}  // namespace starmoe
