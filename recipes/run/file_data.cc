#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/installation.h"
#include "recipes/run/run_data.h"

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
  if (recipe.data.files.train.empty())
    Reject("data.train must name the text or tokens to train on");
  const std::vector<std::string> train = Locate(recipe.data.files.train);
  const bool has_text = NeedsTokenizer(train);
  // A mistyped name should not have to wait for the slow part.
  if (!recipe.data.files.valid.empty()) FindInputs(Locate(recipe.data.files.valid));
  if (given || !has_text) return given;
  if (recipe.source) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           recipe.model.init_from);
  }
  const int64_t size = recipe.model.vocab_size > 0 ? recipe.model.vocab_size : kDefaultVocabSize;
  Inform("training a tokenizer of up to {} pieces", size);
  return TrainTokenizer(train, size);
}

using SharedCorpus = std::shared_ptr<const Corpus>;

SharedCorpus OpenCorpus(const std::vector<std::string>& patterns, const Tokenizer* tokenizer,
                        const FilesConfig& config) {
  const Path cache = !config.cache.empty()  ? Path(config.cache)
                     : tokenizer != nullptr ? DefaultCacheFolder()
                                            : Path();
  return std::make_shared<Corpus>(Locate(patterns), tokenizer, cache);
}

TokenSource SourceOf(const SharedCorpus& corpus, const TokenLoader::Options& options) {
  corpus->CheckVocabulary(options.vocab_size);
  struct Reader {
    SharedCorpus corpus;
    TokenLoader loader;

    Reader(SharedCorpus of, const TokenLoader::Options& how)
        : corpus(std::move(of)), loader(*corpus, how) {}
  };
  const auto reader = std::make_shared<Reader>(corpus, options);
  return {reader->loader.samples(), [reader](int64_t position, int64_t count) {
            return reader->loader.Get(position, count);
          }};
}

}  // namespace

std::unique_ptr<Tokenizer> GivenTokenizer(const Recipe& recipe) {
  if (!recipe.data.files.tokenizer.empty()) return OpenTokenizer(recipe.data.files.tokenizer);
  return recipe.source ? recipe.source->OwnTokenizer() : nullptr;
}

RunData OpenFiles(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks) {
  const DataConfig& config = recipe.data;
  tokenizer = TrainIfNeeded(recipe, std::move(tokenizer));
  const SharedCorpus train = OpenCorpus(config.files.train, tokenizer.get(), config.files);
  const SharedCorpus valid =
      config.HasValid() ? OpenCorpus(config.files.valid, tokenizer.get(), config.files) : nullptr;
  int64_t vocab_size = recipe.model.vocab_size;
  if (vocab_size == 0 && tokenizer) vocab_size = tokenizer->vocab_size();
  if (vocab_size == 0) {
    const int64_t largest = std::max(train->LargestToken(), valid ? valid->LargestToken() : 0);
    vocab_size = RoundUp(largest + 1, 128);
    Inform("model.vocab_size is not set; {} covers the tokens seen in the data", vocab_size);
  }

  const auto seed = static_cast<uint64_t>(recipe.seed);
  PretrainData batches{.seq_len = config.seq_len, .tokenizer = std::move(tokenizer)};
  batches.train = SourceOf(train, {config.seq_len, vocab_size, config.shuffle, seed, ranks});
  if (valid) {
    batches.valid = SourceOf(valid, {config.seq_len, vocab_size, /*shuffle=*/false, seed, ranks});
  }
  return {batches, vocab_size, fmt::format("data.train ({})", train->name()), train->tokens(),
          train->fingerprint()};
}

}  // namespace starmoe
