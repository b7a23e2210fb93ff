#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/installation.h"
#include "recipes/tasks/held_out.h"
#include "recipes/tasks/pretrain/pretrain_config.h"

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
  FileBlend blend;
  for (auto& [number, weight, patterns] : SplitByWeights(list)) {
    if (!number.empty() && (fs::is_regular_file(number) || fs::exists(number + ".bin"))) {
      Reject(
          "'{0}' could be a weight or a file; write './{0}' for the file, or the weight another "
          "way",
          number);
    }
    for (std::string& pattern : patterns) pattern = WithBundledText(pattern);
    blend.corpora.push_back(FindInputs(patterns));
    blend.weights.push_back(weight);
  }
  return blend;
}

// Returns whether any held-out file stays in all the same.
bool LeaveOutHeldOut(const PretrainConfig& config, const TaskContext& context, FileBlend& train,
                     const std::vector<Input>& held_out) {
  for (std::vector<Input>& corpus : train.corpora) {
    std::vector<Input> rest = corpus;
    const std::vector<Input> removed = RemoveHeldOut(rest, held_out);
    if (removed.empty()) continue;
    if (TrainsOnHeldOutFiles(config, context.out)) return true;
    AnnounceHeldOut(removed[0].path, removed.size(), rest.size());
    corpus = std::move(rest);
  }
  return false;
}

std::unique_ptr<Tokenizer> TrainOwnTokenizer(const PretrainConfig& config,
                                             const TaskContext& context,
                                             const std::vector<Input>& train,
                                             const std::vector<Input>& all) {
  if (!context.model.init_from.empty()) {
    Reject("{} has no tokenizer, so data.tokenizer must name the one it was trained with",
           context.model.init_from);
  }
  if (const auto shard = std::ranges::find_if(all, &Input::is_shard); shard != all.end()) {
    Reject("the data has both text and shards, so data.tokenizer must name the tokenizer of {}",
           CommonTokenizer(all, std::nullopt).value_or(TokenizerIdentity{0, shard->path}).name);
  }
  const int64_t size = context.model.vocab_size > 0 ? context.model.vocab_size : kDefaultVocabSize;
  Inform("training a tokenizer of up to {} pieces", size);
  return TrainTokenizer(train, size, config.text);
}

std::optional<TokenizerIdentity> ExpectedTokenizer(const PretrainConfig& config,
                                                   const TaskContext& context,
                                                   const Tokenizer* given) {
  if (given == nullptr)
    return context.parent != nullptr ? TokenizerIdentityOf(*context.parent) : std::nullopt;
  const std::string &named = config.tokenizer, &parent = context.model.init_from;
  return IdentityOf(*given, !named.empty() ? named : !parent.empty() ? parent : context.out);
}

Blend OpenBlend(const FileBlend& files, const Tokenizer* tokenizer, const PretrainConfig& config) {
  const Path cache = !config.cache.empty()  ? Path(config.cache)
                     : tokenizer != nullptr ? DefaultCacheFolder()
                                            : Path();
  Blend blend{.weights = files.weights};
  for (const std::vector<Input>& corpus : files.corpora) {
    blend.corpora.emplace_back(std::span(corpus), tokenizer, cache, config.text);
    if (config.mask_documents) blend.corpora.back().FindDocuments();
  }
  return blend;
}

// The same text may be compressed, prepared or copied. Returns whether the run may train on it.
bool CheckNoCopyIsHeldOut(const PretrainConfig& config, const TaskContext& context,
                          const Blend& train, const Blend& valid) {
  const auto twins = Corpus::FindTwinFiles(train.corpora, valid.corpora, config.seq_len);
  if (!twins) return false;
  if (TrainsOnHeldOutFiles(config, context.out)) return true;
  Reject("data.train has {}, whose tokens are those of the held-out {}; leave one out",
         twins->first.string(), twins->second.string());
}

int64_t VocabSizeFor(const TaskContext& context, const Tokenizer* tokenizer, const Blend& train,
                     const Blend& valid) {
  if (context.model.vocab_size > 0) return context.model.vocab_size;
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

TokenSamples SamplesOf(const std::shared_ptr<TokenLoader>& loader) {
  return {loader->samples(),
          [loader](int64_t position, int64_t count) { return loader->Get(position, count); }};
}

void AddValid(const Blend& valid, const PretrainConfig& config, const TokenLoader::Options& options,
              TaskData& data, PretrainData& batches) {
  const auto loader = NewLoader(valid, options);
  if (config.valid_fraction > 0) {
    Inform("held out: {} tokens, which give {} samples", HumanCount(valid.tokens()),
           loader->samples());
  }
  const int64_t scored = config.ValidSamplesOf(loader->samples());
  batches.valid = {scored, SamplesOf(loader).get};
  for (size_t i = 0; data.tokenizer && i < valid.corpora.size(); ++i) {
    batches.valid_bytes += valid.corpora[i].TargetBytes(loader->order().Count(i, scored),
                                                        config.seq_len, *data.tokenizer);
  }
  data.RecordValid(valid.name(), valid.fingerprint(), scored);
}

void AnnounceBlend(const Blend& blend, const BlendOrder& order, const PretrainConfig& config,
                   const TaskContext& context) {
  TrainConfig train = context.train;
  train.FitTo(order.Epoch());
  const int64_t positions = train.steps * train.batch_size;
  for (size_t i = 0; i < blend.corpora.size(); ++i) {
    const Corpus& corpus = blend.corpora[i];
    const auto drawn = static_cast<double>(order.Count(i, positions));
    Inform("blend: {:5.1f}% from {}: {} tokens, seen {:.3g} times",
           100 * drawn / static_cast<double>(positions), corpus.name(), HumanCount(corpus.tokens()),
           drawn / static_cast<double>(corpus.Samples(config.seq_len)));
  }
}

}  // namespace

TokenizerSignature PretrainConfig::SignatureOfTokenizer(const TaskContext& context) const {
  const std::unique_ptr<Tokenizer> given = GivenTokenizer(context.parent);
  const std::vector<Input> inputs = FindBlend(train).All();
  if (const auto known = CommonTokenizer(inputs, ExpectedTokenizer(*this, context, given.get()))) {
    return {std::to_string(known->vocabulary), given ? std::to_string(given->fingerprint()) : ""};
  }
  if (!NeedsTokenizer(inputs)) return {};
  std::string signature = fmt::format("{} pieces from {} of", context.model.vocab_size, text.field);
  for (const Input& input : inputs) signature += " " + fs::canonical(input.path).string();
  return {signature, signature};
}

TaskData OpenFiles(const PretrainConfig& config, const TaskContext& context,
                   std::unique_ptr<Tokenizer> tokenizer, PretrainData& batches) {
  if (config.train.empty()) Reject("data.train must name the text or tokens to train on");
  FileBlend train_files = FindBlend(config.train);
  const FileBlend valid_files = FindBlend(config.valid);
  std::vector<Input> all = valid_files.All();
  bool trains_on_held_out = LeaveOutHeldOut(config, context, train_files, all);
  const std::vector<Input> trained_on = train_files.All();
  all.insert(all.begin(), trained_on.begin(), trained_on.end());
  if (!tokenizer && NeedsTokenizer(trained_on))
    tokenizer = TrainOwnTokenizer(config, context, trained_on, all);
  const auto identity = CommonTokenizer(all, ExpectedTokenizer(config, context, tokenizer.get()));

  Blend train = OpenBlend(train_files, tokenizer.get(), config);
  const Blend valid = config.valid_fraction > 0
                          ? train.HoldOut(config.valid_fraction, config.seq_len)
                          : OpenBlend(valid_files, tokenizer.get(), config);
  trains_on_held_out = trains_on_held_out || CheckNoCopyIsHeldOut(config, context, train, valid);
  const int64_t vocab_size = VocabSizeFor(context, tokenizer.get(), train, valid);
  TaskData data{.tokenizer = std::move(tokenizer),
                .vocab_size = vocab_size,
                .name = fmt::format("data.train ({}){}", train.name(),
                                    config.valid_fraction > 0 ? ", less data.valid_fraction," : ""),
                .tokens = train.tokens(),
                .fingerprint = train.fingerprint(),
                .trains_on_held_out = trains_on_held_out};
  const auto loader =
      NewLoader(train, {config.seq_len, vocab_size, config.shuffle, context.seed, context.ranks});
  batches.train = SamplesOf(loader);
  if (train.corpora.size() > 1) AnnounceBlend(train, loader->order(), config, context);
  data.inputs[kTrainInput] = {train.name(), data.fingerprint};
  if (identity) data.inputs[kTokenizerInput] = {identity->name, identity->vocabulary};
  if (config.HasValid()) {
    AddValid(valid, config,
             {config.seq_len, vocab_size, /*shuffle=*/false, context.seed, context.ranks}, data,
             batches);
  }
  return data;
}

}  // namespace starmoe
