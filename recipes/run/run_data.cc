#include "recipes/run/run_data.h"

#include "engine/base/message.h"

namespace starmoe {

std::unique_ptr<ModelTask> RunData::NewTask(const Model& model, uint64_t seed) const {
  if (model.config().IsEncoder()) {
    return std::make_unique<ClassifyTask>(dynamic_cast<const Classifier&>(model), examples, seed);
  }
  return std::make_unique<PretrainTask>(dynamic_cast<const Llama&>(model), batches, seed);
}

std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe) {
  if (!recipe.data.files.tokenizer.empty()) return OpenTokenizer(recipe.data.files.tokenizer);
  return recipe.source ? recipe.source->OwnTokenizer() : nullptr;
}

int64_t KnownVocabSize(const Recipe& recipe) {
  if (recipe.model.vocab_size > 0) return recipe.model.vocab_size;
  const std::string& named = recipe.data.files.tokenizer;
  if (!named.empty() && !std::filesystem::exists(named)) {
    Warn("data.tokenizer ({}) is not here", named);
    return 0;
  }
  const auto tokenizer = GivenTokenizer(recipe);
  return tokenizer ? tokenizer->vocab_size() : 0;
}

RunData OpenRunData(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks) {
  const DataConfig& config = recipe.data;
  if (config.type == DataConfig::Type::kTexts)
    return OpenLabelledTexts(recipe, std::move(tokenizer));
  if (config.type == DataConfig::Type::kImages) return OpenLabelledImages(recipe);
  RunData data =
      config.IsGinc() ? GenerateGinc(recipe) : OpenFiles(recipe, std::move(tokenizer), ranks);
  int64_t& samples = data.batches.valid.samples;
  if (config.valid_samples > 0) samples = std::min(samples, config.valid_samples);
  return data;
}

RunData BlankData(const Recipe& recipe) {
  const int64_t seq_len = recipe.data.seq_len, size = recipe.train.micro_batch_size;
  const auto tokens = [seq_len](int64_t, int64_t count) {
    const std::vector<int32_t> ids(count * seq_len);
    return TokenBatch{ids, ids};
  };
  const auto inputs = [seq_len, model = recipe.model](std::span<const Examples::Draw> draws) {
    const int64_t count = std::ssize(draws), side = model.image.size;
    if (model.family == Family::kVit) {
      return ClassifierInput::OfImages(std::vector<int32_t>(count * side * side), model.image);
    }
    const std::vector<int32_t> ids(count * seq_len);
    return ClassifierInput{std::vector(count, seq_len), ids, ids};
  };
  const Examples examples{.size = size, .targets = std::vector<double>(size), .load = inputs};
  return {.batches = {seq_len, {size, tokens}, {size, tokens}}, .examples = {examples, examples}};
}

}  // namespace starmoe
