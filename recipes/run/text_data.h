#pragma once

#include <memory>
#include <optional>

#include "data/text/corpus.h"
#include "recipes/run/recipe.h"
#include "recipes/tasks/pretrain.h"

namespace starmoe {

// Of a tokenizer that is trained on the spot, unless model.vocab_size says otherwise.
inline constexpr int64_t kDefaultVocabSize = 8192;

// The tokenizer that the recipe names or that its init_from has; else null.
std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe);

// A recipe's tokenizer, corpora and loaders.
class TextData {
 public:
  // Without a tokenizer, one is trained if the data has text.
  TextData(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer);

  int64_t vocab_size() const { return vocab_size_; }
  const Corpus& train() const { return train_; }

  // Refers to this object.
  const PretrainData& batches() const { return batches_; }

 private:
  std::unique_ptr<Tokenizer> tokenizer_;
  Corpus train_;
  std::optional<Corpus> valid_;
  int64_t vocab_size_;
  PretrainData batches_;
};

}  // namespace starmoe
