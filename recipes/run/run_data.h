#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "recipes/run/recipe.h"
#include "recipes/tasks/pretrain.h"

namespace starmoe {

// Of a tokenizer that is trained on the spot, unless model.vocab_size says otherwise.
inline constexpr int64_t kDefaultVocabSize = 8192;

// A recipe's data, opened.
struct RunData {
  PretrainData batches;
  int64_t vocab_size;

  // Of the training set.
  std::string name;
  int64_t tokens;
  uint64_t fingerprint;
};

// The tokenizer that the recipe names or that its init_from has; else null.
std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe);

// Without a tokenizer, one is trained if the files have text.
RunData OpenFiles(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks);

RunData GenerateGinc(const Recipe& recipe);

}  // namespace starmoe
