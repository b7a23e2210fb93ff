// Classifies texts with a decoder, from the state of each text's last token, as transformers'
// ...ForSequenceClassification models do. It shares its data and metrics with the encoders' task.

#include "recipes/tasks/text_classification/text_classification.h"

namespace starmoe {
namespace {

// Some tokenizers end a text with the model's padding token, which transformers skips.
Tensor LastTokens(const Model& model, const ModelInput& input, const Tensor& states) {
  std::vector<int32_t> rows;
  for (int64_t first = 0; const int64_t length : input.lengths) {
    int64_t last = first + length - 1;
    while (last > first && input.ids[last] == model.config().padding_token) --last;
    rows.push_back(static_cast<int32_t>(last));
    first += length;
  }
  return TakeRows(states, rows);
}

class SequenceClassificationConfig final : public TextClassificationConfig {
 public:
  SequenceClassificationConfig()
      : TextClassificationConfig({Tokenizer::SpecialTokens::kTokenizersOwn, LastTokens}) {}

  bool Suits(const ModelConfig& model) const override { return model.ReadsLeftToRight(); }
  Tensor HeadInputs(const Model& model, const ModelInput& input,
                    const Tensor& states) const override {
    return LastTokens(model, input, states);
  }
  std::string ModelNoun() const override { return "a decoder with a head for labels"; }
};

}  // namespace

std::unique_ptr<TaskConfig> NewSequenceClassificationConfig() {
  return std::make_unique<SequenceClassificationConfig>();
}

}  // namespace starmoe
