#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "recipes/run/recipe.h"
#include "recipes/run/run_inputs.h"
#include "recipes/tasks/classify.h"
#include "recipes/tasks/pretrain.h"

namespace starmoe {

// Of a tokenizer that is trained on the spot, unless model.vocab_size says otherwise.
inline constexpr int64_t kDefaultVocabSize = 8192;

// A recipe's data, opened.
struct RunData {
  // One or the other, as the model's family has it.
  PretrainData batches;
  ClassifyData examples;

  // What the data settles about the model.
  int64_t vocab_size;
  std::vector<std::string> labels;

  // Of the training set.
  std::string name;
  int64_t tokens;
  uint64_t fingerprint;

  RunInputs inputs;
  bool trains_on_held_out = false;

  // Adds the held-out set to `inputs`, along with how much of it is scored.
  void RecordValid(const std::string& valid_name, uint64_t valid_fingerprint);

  const Tokenizer* tokenizer() const {
    return (batches.tokenizer ? batches.tokenizer : examples.tokenizer).get();
  }
  int64_t samples() const { return batches.train.samples + examples.train.size; }
  int64_t valid_samples() const { return batches.valid.samples + examples.valid.size; }

  std::unique_ptr<ModelTask> NewTask(const Model& model, uint64_t seed) const;
};

// The tokenizer that the recipe names or that its init_from has; else null.
std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe);

// Without reading data: the model's, or that tokenizer's. 0 if only the data can tell.
int64_t KnownVocabSize(const Recipe& recipe);

// The tokenizer that a language model's recipe will have, as two texts that are equal for equal
// tokenizers. Each is empty if it is unknown.
struct TokenizerPlan {
  std::string vocabulary;  // Stands for what the ids mean, which the records of shards also tell.
  std::string rules;       // Stands for how text is cut, which takes the tokenizer itself.
};

// Reads no data and trains no tokenizer.
TokenizerPlan PlanTokenizer(const Recipe& recipe);

// Without a tokenizer, one is trained if the files have text.
RunData OpenFiles(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks);

RunData GenerateGinc(const Recipe& recipe);

RunData OpenLabelledTexts(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer);

RunData OpenLabelledImages(const Recipe& recipe);

// Whichever of these the recipe asks for.
RunData OpenRunData(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks);

// Gives the model a vocabulary and labels where only its data could tell them.
void SettleWithoutData(Recipe& recipe);

// For a dry run or a benchmark: random samples of the greatest length, with tokens as uneven in
// frequency as words are. Evaluation gets one micro-batch.
RunData RandomData(const Recipe& recipe);

}  // namespace starmoe
