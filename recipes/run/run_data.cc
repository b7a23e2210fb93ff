#include "recipes/run/run_data.h"

#include "engine/base/hash.h"
#include "engine/base/message.h"

namespace starmoe {

std::unique_ptr<ModelTask> RunData::NewTask(const Model& model, uint64_t seed) const {
  if (model.config().IsEncoder()) {
    return std::make_unique<ClassifyTask>(dynamic_cast<const Classifier&>(model), examples, seed);
  }
  return std::make_unique<PretrainTask>(dynamic_cast<const Llama&>(model), batches, seed);
}

void RunData::RecordValid(const std::string& valid_name, uint64_t valid_fingerprint) {
  inputs[kValidInput] = {fmt::format("{} samples of {}", valid_samples(), valid_name),
                         Hash(std::to_string(valid_samples()), valid_fingerprint)};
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
  return config.IsGinc() ? GenerateGinc(recipe) : OpenFiles(recipe, std::move(tokenizer), ranks);
}

}  // namespace starmoe
