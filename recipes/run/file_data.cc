#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/run/held_out.h"
#include "recipes/run/installation.h"
#include "recipes/run/run_data.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

// The files of data.train or data.valid.
struct FileBlend {
  std::vector<std::vector<Input>> corpora;
  std::vector<double> weights;

  std::vector<Input> All() const {
    std::vector<Input> all;
    for (const auto& corpus : corpora) all.insert(all.end(), corpus.begin(), corpus.end());
    return all;
  }
};

FileBlend FindBlend(const std::vector<std::string>& list) {
  constexpr std::string_view kBundled = "bundled:";
  FileBlend blend;
  for (auto& [number, weight, patterns] : SplitByWeights(list)) {
    if (!number.empty() && (fs::is_regular_file(number) || fs::exists(number + ".bin"))) {
      Reject(
          "'{0}' could be a weight or a file; write './{0}' for the file, or the weight another "
          "way",
          number);
    }
    for (std::string& pattern : patterns) {
      if (pattern.starts_with(kBundled))
        pattern = ShareFolder() / "text" / pattern.substr(kBundled.size());
    }
    blend.corpora.push_back(FindInputs(patterns));
    blend.weights.push_back(weight);
  }
  return blend;
}

// Returns whether any held-out file stays in all the same.
bool LeaveOutHeldOut(const Recipe& recipe, FileBlend& train, const std::vector<Input>& held_out) {
  for (std::vector<Input>& corpus : train.corpora) {
    std::vector<Input> rest = corpus;
    const std::vector<Input> removed = RemoveHeldOut(rest, held_out);
    if (removed.empty()) continue;
    if (TrainsOnHeldOutFiles(recipe)) return true;
    AnnounceHeldOut(removed[0].path, removed.size(), rest.size());
    corpus = std::move(rest);
  }
  return false;
}

std::unique_ptr<Tokenizer> TrainOwnTokenizer(const Recipe& recipe, const std::vector<Input>& train,
                                             const std::vector<Input>& all) {
  if (!recipe.model.init_from.empty()) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           recipe.model.init_from);
  }
  if (const auto shard = std::ranges::find_if(all, &Input::is_shard); shard != all.end()) {
    Reject("the data has both text and shards, so data.tokenizer must name the tokenizer of {}",
           CommonTokenizer(all, std::nullopt).value_or(TokenizerIdentity{0, shard->path}).name);
  }
  const int64_t size = recipe.model.vocab_size > 0 ? recipe.model.vocab_size : kDefaultVocabSize;
  Inform("training a tokenizer of up to {} pieces", size);
  return TrainTokenizer(train, size, recipe.data.files.text);
}

std::optional<TokenizerIdentity> ExpectedTokenizer(const Recipe& recipe, const Tokenizer* given) {
  if (given == nullptr) return recipe.source ? TokenizerIdentityOf(*recipe.source) : std::nullopt;
  const std::string &named = recipe.data.files.tokenizer, &parent = recipe.model.init_from;
  return IdentityOf(*given, !named.empty() ? named : !parent.empty() ? parent : recipe.out);
}

Blend OpenBlend(const FileBlend& files, const Tokenizer* tokenizer, const FilesConfig& config) {
  const Path cache = !config.cache.empty()  ? Path(config.cache)
                     : tokenizer != nullptr ? DefaultCacheFolder()
                                            : Path();
  Blend blend{.weights = files.weights};
  for (const std::vector<Input>& corpus : files.corpora) {
    blend.corpora.emplace_back(std::span(corpus), tokenizer, cache, config.text);
  }
  return blend;
}

// The same text may be compressed, prepared or copied. Returns whether the run may train on it.
bool CheckNoCopyIsHeldOut(const Recipe& recipe, const Blend& train, const Blend& valid) {
  const auto twins = Corpus::FindTwinFiles(train.corpora, valid.corpora, recipe.data.seq_len);
  if (!twins) return false;
  if (TrainsOnHeldOutFiles(recipe)) return true;
  Reject("data.train has {}, whose tokens are those of the held-out {}; leave one out",
         twins->first.string(), twins->second.string());
}

int64_t VocabSizeFor(const Recipe& recipe, const Tokenizer* tokenizer, const Blend& train,
                     const Blend& valid) {
  if (recipe.model.vocab_size > 0) return recipe.model.vocab_size;
  if (tokenizer != nullptr) return tokenizer->vocab_size();
  const int64_t size =
      RoundUp(int64_t{std::max(train.LargestToken(), valid.LargestToken())} + 1, 128);
  Inform("model.vocab_size is not set; {} covers the tokens seen in the data", size);
  return size;
}

std::shared_ptr<TokenLoader> NewLoader(const Blend& blend, const TokenLoader::Options& options) {
  blend.CheckVocabulary(options.vocab_size);
  return std::make_shared<TokenLoader>(blend, options);
}

TokenSource SourceOf(const std::shared_ptr<TokenLoader>& loader) {
  return {loader->samples(),
          [loader](int64_t position, int64_t count) { return loader->Get(position, count); }};
}

void AddValid(const Blend& valid, const DataConfig& config, const TokenLoader::Options& options,
              PretrainData& batches) {
  const auto loader = NewLoader(valid, options);
  batches.valid = SourceOf(loader);
  if (config.files.valid_fraction > 0) {
    Inform("held out: {} tokens, which give {} samples", HumanCount(valid.tokens()),
           batches.valid.samples);
  }
  batches.valid.samples = config.ValidSamplesOf(batches.valid.samples);
  for (size_t i = 0; batches.tokenizer && i < valid.corpora.size(); ++i) {
    batches.valid_bytes += valid.corpora[i].TargetBytes(
        loader->order().Count(i, batches.valid.samples), config.seq_len, *batches.tokenizer);
  }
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

TokenizerPlan PlanTokenizer(const Recipe& recipe) {
  const FilesConfig& files = recipe.data.files;
  const std::unique_ptr<Tokenizer> given = GivenTokenizer(recipe);
  const std::vector<Input> train = FindBlend(files.train).All();
  if (const auto known = CommonTokenizer(train, ExpectedTokenizer(recipe, given.get()))) {
    return {std::to_string(known->vocabulary), given ? std::to_string(given->fingerprint()) : ""};
  }
  if (!NeedsTokenizer(train)) return {};
  std::string plan = fmt::format("{} pieces from {} of", recipe.model.vocab_size, files.text.field);
  for (const Input& input : train) plan += " " + fs::canonical(input.path).string();
  return {plan, plan};
}

RunData OpenFiles(const Recipe& recipe, std::unique_ptr<Tokenizer> tokenizer, int64_t ranks) {
  const DataConfig& config = recipe.data;
  const FilesConfig& files = config.files;
  if (files.train.empty()) Reject("data.train must name the text or tokens to train on");
  FileBlend train_files = FindBlend(files.train);
  const FileBlend valid_files = FindBlend(files.valid);
  std::vector<Input> all = valid_files.All();
  bool trains_on_held_out = LeaveOutHeldOut(recipe, train_files, all);
  const std::vector<Input> trained_on = train_files.All();
  all.insert(all.begin(), trained_on.begin(), trained_on.end());
  if (!tokenizer && NeedsTokenizer(trained_on))
    tokenizer = TrainOwnTokenizer(recipe, trained_on, all);
  const auto identity = CommonTokenizer(all, ExpectedTokenizer(recipe, tokenizer.get()));

  Blend train = OpenBlend(train_files, tokenizer.get(), files);
  const Blend valid = files.valid_fraction > 0 ? train.HoldOut(files.valid_fraction, config.seq_len)
                                               : OpenBlend(valid_files, tokenizer.get(), files);
  trains_on_held_out = trains_on_held_out || CheckNoCopyIsHeldOut(recipe, train, valid);
  const int64_t vocab_size = VocabSizeFor(recipe, tokenizer.get(), train, valid);
  const auto seed = static_cast<uint64_t>(recipe.seed);
  RunData data{.batches = {.seq_len = config.seq_len, .tokenizer = std::move(tokenizer)},
               .vocab_size = vocab_size,
               .name = fmt::format("data.train ({}){}", train.name(),
                                   files.valid_fraction > 0 ? ", less data.valid_fraction," : ""),
               .tokens = train.tokens(),
               .fingerprint = train.fingerprint(),
               .trains_on_held_out = trains_on_held_out};
  const auto loader = NewLoader(train, {config.seq_len, vocab_size, config.shuffle, seed, ranks});
  data.batches.train = SourceOf(loader);
  if (train.corpora.size() > 1) AnnounceBlend(train, loader->order(), recipe);
  data.inputs[kTrainInput] = {train.name(), data.fingerprint};
  if (identity) data.inputs[kTokenizerInput] = {identity->name, identity->vocabulary};
  if (config.HasValid()) {
    AddValid(valid, config, {config.seq_len, vocab_size, /*shuffle=*/false, seed, ranks},
             data.batches);
    data.RecordValid(valid.name(), valid.fingerprint());
  }
  return data;
}

}  // namespace starmoe
