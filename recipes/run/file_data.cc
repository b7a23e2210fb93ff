#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/installation.h"
#include "recipes/run/run_data.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

// The corpora that a list names, with bundled text given its real path.
std::vector<WeightedInputs> Locate(const std::vector<std::string>& list) {
  constexpr std::string_view kBundled = "bundled:";
  std::vector<WeightedInputs> corpora = SplitByWeights(list);
  for (WeightedInputs& corpus : corpora) {
    const std::string& number = corpus.written_weight;
    if (!number.empty() && (fs::is_regular_file(number) || fs::exists(number + ".bin"))) {
      Reject(
          "'{0}' could be a weight or a file; write './{0}' for the file, or the weight another "
          "way",
          number);
    }
    for (std::string& pattern : corpus.patterns) {
      if (pattern.starts_with(kBundled))
        pattern = ShareFolder() / "text" / pattern.substr(kBundled.size());
    }
  }
  return corpora;
}

std::vector<std::string> AllPatterns(const std::vector<std::string>& list) {
  std::vector<std::string> patterns;
  for (const WeightedInputs& corpus : Locate(list)) {
    patterns.insert(patterns.end(), corpus.patterns.begin(), corpus.patterns.end());
  }
  return patterns;
}

std::unique_ptr<Tokenizer> TrainIfNeeded(const Recipe& recipe, std::unique_ptr<Tokenizer> given) {
  if (recipe.data.files.train.empty())
    Reject("data.train must name the text or tokens to train on");
  const std::vector<std::string> train = AllPatterns(recipe.data.files.train);
  const bool has_text = NeedsTokenizer(train);
  // A mistyped name should not have to wait for the slow part.
  if (!recipe.data.files.valid.empty()) FindInputs(AllPatterns(recipe.data.files.valid));
  if (given || !has_text) return given;
  if (recipe.source) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           recipe.model.init_from);
  }
  const int64_t size = recipe.model.vocab_size > 0 ? recipe.model.vocab_size : kDefaultVocabSize;
  Inform("training a tokenizer of up to {} pieces", size);
  return TrainTokenizer(train, size, recipe.data.files.text_field);
}

Blend OpenBlend(const std::vector<std::string>& list, const Tokenizer* tokenizer,
                const FilesConfig& config) {
  const Path cache = !config.cache.empty()  ? Path(config.cache)
                     : tokenizer != nullptr ? DefaultCacheFolder()
                                            : Path();
  Blend blend;
  for (const WeightedInputs& corpus : Locate(list)) {
    blend.corpora.emplace_back(corpus.patterns, tokenizer, cache, config.text_field);
    blend.weights.push_back(corpus.weight);
  }
  return blend;
}

std::shared_ptr<TokenLoader> NewLoader(const Blend& blend, const TokenLoader::Options& options) {
  blend.CheckVocabulary(options.vocab_size);
  return std::make_shared<TokenLoader>(blend, options);
}

TokenSource SourceOf(const std::shared_ptr<TokenLoader>& loader) {
  return {loader->samples(),
          [loader](int64_t position, int64_t count) { return loader->Get(position, count); }};
}

void AnnounceBlend(const Blend& blend, const BlendOrder& order, const Recipe& recipe) {
  TrainConfig train = recipe.train;
  train.FitTo(order.Epoch());
  const int64_t positions = train.steps * train.batch_size;
  for (size_t i = 0; i < blend.corpora.size(); ++i) {
    const Corpus& corpus = blend.corpora[i];
    const auto drawn = static_cast<double>(order.Count(i, positions));
    Inform("blend: {:5.1f}% from {}: {} tokens, seen {:.3g} times",
           100 * drawn / static_cast<double>(positions), corpus.name(), HumanCount(corpus.tokens()),
           drawn / static_cast<double>(corpus.Samples(recipe.data.seq_len)));
  }
}

}  // namespace

RunData OpenFiles(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks) {
  const DataConfig& config = recipe.data;
  tokenizer = TrainIfNeeded(recipe, std::move(tokenizer));
  const FilesConfig& files = config.files;
  Blend train = OpenBlend(files.train, tokenizer.get(), files);
  const Blend valid = files.valid_fraction > 0 ? train.HoldOut(files.valid_fraction, config.seq_len)
                                               : OpenBlend(files.valid, tokenizer.get(), files);
  int64_t vocab_size = recipe.model.vocab_size;
  if (vocab_size == 0 && tokenizer) vocab_size = tokenizer->vocab_size();
  if (vocab_size == 0) {
    const int64_t largest = std::max(train.LargestToken(), valid.LargestToken());
    vocab_size = RoundUp(largest + 1, 128);
    Inform("model.vocab_size is not set; {} covers the tokens seen in the data", vocab_size);
  }

  const auto seed = static_cast<uint64_t>(recipe.seed);
  PretrainData batches{.seq_len = config.seq_len, .tokenizer = std::move(tokenizer)};
  const auto loader = NewLoader(train, {config.seq_len, vocab_size, config.shuffle, seed, ranks});
  batches.train = SourceOf(loader);
  if (train.corpora.size() > 1) AnnounceBlend(train, loader->order(), recipe);
  if (config.HasValid()) {
    batches.valid =
        SourceOf(NewLoader(valid, {config.seq_len, vocab_size, /*shuffle=*/false, seed, ranks}));
  }
  if (files.valid_fraction > 0) {
    Inform("held out: {} tokens, which give {} samples", HumanCount(valid.tokens()),
           batches.valid.samples);
  }
  return {.batches = batches,
          .vocab_size = vocab_size,
          .name = fmt::format("data.train ({}){}", train.name(),
                              files.valid_fraction > 0 ? ", less data.valid_fraction," : ""),
          .tokens = train.tokens(),
          .fingerprint = train.fingerprint()};
}

}  // namespace starmoe
