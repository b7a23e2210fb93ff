#include "recipes/run/text_data.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/installation.h"

namespace starmoe {
namespace {

std::vector<std::string> Locate(std::vector<std::string> patterns) {
  constexpr std::string_view kBundled = "bundled:";
  for (std::string& pattern : patterns) {
    if (pattern.starts_with(kBundled))
      pattern = ShareFolder() / "text" / pattern.substr(kBundled.size());
  }
  return patterns;
}

std::unique_ptr<Tokenizer> TrainIfNeeded(const Recipe& recipe, std::unique_ptr<Tokenizer> given) {
  if (recipe.data.train.empty()) Reject("data.train must name the text or tokens to train on");
  const std::vector<std::string> train = Locate(recipe.data.train);
  const bool has_text = NeedsTokenizer(train);
  // A mistyped name should not have to wait for the slow part.
  if (!recipe.data.valid.empty()) FindInputs(Locate(recipe.data.valid));
  if (given || !has_text) return given;
  if (recipe.source) {
    Reject("{} has no tokenizer.model, so data.tokenizer must name the one it was trained with",
           recipe.model.init_from);
  }
  const int64_t size = recipe.model.vocab_size > 0 ? recipe.model.vocab_size : kDefaultVocabSize;
  Inform("training a tokenizer of up to {} pieces", size);
  return TrainTokenizer(train, size);
}

Corpus OpenCorpus(const std::vector<std::string>& patterns, const Tokenizer* tokenizer,
                  const DataConfig& config) {
  const Path cache = !config.cache.empty()  ? Path(config.cache)
                     : tokenizer != nullptr ? DefaultCacheFolder()
                                            : Path();
  return {Locate(patterns), tokenizer, cache};
}

TokenSource SourceOf(const Corpus& corpus, const TokenLoader::Options& options) {
  corpus.CheckVocabulary(options.vocab_size);
  auto loader = std::make_shared<TokenLoader>(corpus, options);
  return {loader->samples(),
          [loader](int64_t position, int64_t count) { return loader->Get(position, count); }};
}

}  // namespace

std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe) {
  if (!recipe.data.tokenizer.empty()) return LoadTokenizer(recipe.data.tokenizer);
  const bool source_has_one = recipe.source && HasTokenizer(recipe.source->folder());
  return source_has_one ? LoadTokenizer(recipe.source->folder()) : nullptr;
}

TextData::TextData(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer)
    : tokenizer_(TrainIfNeeded(recipe, std::move(tokenizer))),
      train_(OpenCorpus(recipe.data.train, tokenizer_.get(), recipe.data)),
      vocab_size_(recipe.model.vocab_size),
      batches_{.seq_len = recipe.data.seq_len, .tokenizer = tokenizer_.get()} {
  const DataConfig& config = recipe.data;
  if (!config.valid.empty()) valid_ = OpenCorpus(config.valid, tokenizer_.get(), config);
  if (vocab_size_ == 0 && tokenizer_) vocab_size_ = tokenizer_->vocab_size();
  if (vocab_size_ == 0) {
    const int64_t largest = std::max(train_.LargestToken(), valid_ ? valid_->LargestToken() : 0);
    vocab_size_ = RoundUp(largest + 1, 128);
    Inform("model.vocab_size is not set; {} covers the tokens seen in the data", vocab_size_);
  }

  const auto seed = static_cast<uint64_t>(recipe.seed);
  batches_.train = SourceOf(train_, {config.seq_len, vocab_size_, config.shuffle, seed});
  if (!valid_) return;
  batches_.valid = SourceOf(*valid_, {config.seq_len, vocab_size_, /*shuffle=*/false, seed});
  if (config.valid_samples > 0) {
    batches_.valid.samples = std::min(batches_.valid.samples, config.valid_samples);
  }
}

}  // namespace starmoe
