#include "recipes/tasks/pretrain/pretrain_config.h"

#include <absl/strings/numbers.h>

#include <cmath>

#include "engine/backend/formulas.h"

namespace starmoe {
namespace {

std::optional<double> Number(const std::string& text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return std::nullopt;
  return value;
}

void CheckWeights(Fields& f, std::string_view key, const std::vector<std::string>& list) {
  for (const WeightedInputs& corpus : SplitByWeights(list)) {
    f.Require(corpus.weight > 0, key, "has the weight {}, which must be above 0",
              corpus.written_weight);
    f.Require(!corpus.patterns.empty(), key,
              "has no file after the weight {}; a blend reads [0.7, a, 0.3, b]",
              corpus.written_weight);
  }
}

TaskData WithTask(TaskData data, const PretrainData& batches, uint64_t seed) {
  data.samples = batches.train.count;
  data.new_task = [=, tokenizer = data.tokenizer](const Model& model) {
    return std::make_unique<PretrainTask>(model, batches, tokenizer, seed);
  };
  return data;
}

}  // namespace

std::unique_ptr<TaskConfig> NewPretrainConfig() { return std::make_unique<PretrainConfig>(); }

std::vector<WeightedInputs> SplitByWeights(const std::vector<std::string>& list) {
  if (list.empty()) return {};
  if (list.size() < 2 || !Number(list[0]) || Number(list[1])) return {{.patterns = list}};
  std::vector<WeightedInputs> corpora;
  for (const std::string& entry : list) {
    if (const std::optional<double> weight = Number(entry)) {
      corpora.push_back({entry, *weight});
    } else {
      corpora.back().patterns.push_back(entry);
    }
  }
  return corpora;
}

void PretrainConfig::DescribeCorpora(Fields& f) {
  DescribeFiles(f,
                "The training data: text, Parquet, shards or globs; bundled:NAME is installed "
                "text. To blend corpora: [0.7, a, 0.3, b].",
                "In place of valid, hold out this share of each corpus, from its end.");
  CheckWeights(f, "train", train);
  CheckWeights(f, "valid", valid);
  f.Add("text_field", text.field, "The field of JSON, or the column of a table, with the text.");
  DescribeEncoding(f, text.encoding);
  f.Add("tokenizer", tokenizer,
        "The tokenizer's file, folder or hub name. Default: init_from's, or one is trained.")
      .AsPath()
      .ChoosesHeldOutData(false);
  f.Add("mask_documents", mask_documents,
        "Let a token see only its own document, by the bounds that the files record.")
      .Affects(Impact::kRun)
      .ChoosesHeldOutData(false);
  f.Add("cache", cache, "The folder for tokenized text. Default: ~/.cache/starmoe/tokens.")
      .AsPath()
      .Affects(Impact::kInvocation)
      .ChoosesHeldOutData(false);
}

void PretrainConfig::Describe(Fields& f) {
  f.Choice("type", type, {"files", "ginc"}, "Whether the data is read from files, or generated.");
  if (f.reading()) {
    PretrainConfig other;
    other.type = IsGinc() ? Type::kFiles : Type::kGinc;
    f.Tolerate(Fields::Write(other));
  }
  IsGinc() ? ginc.Describe(f) : DescribeCorpora(f);
  f.Add("seq_len", seq_len, "Tokens in a sequence.")
      .Between(1, Noise::kMostPositions)
      .Affects(Impact::kRun)
      .ChoosesHeldOutData(valid_samples > 0);
  DescribeSampling(f);
  if (!IsGinc()) return;
  constexpr const char* kTooFew = "come to {} tokens, but one sample needs {} (seq_len + 1)";
  const int64_t trained = ginc.documents * ginc.document_length;
  const int64_t held_out = ginc.valid_documents * ginc.valid_length;
  f.Require(trained > seq_len, "documents", kTooFew, trained, seq_len + 1);
  f.Require(held_out == 0 || held_out > seq_len, "valid_documents", kTooFew, held_out, seq_len + 1);
}

void PretrainConfig::Check(ModelConfig& model, Fields& f) const {
  if (!IsGinc()) return;
  if (model.vocab_size == 0) model.vocab_size = ginc.symbols;
  f.Require(model.vocab_size >= ginc.symbols, "model.vocab_size",
            "({}) must cover data.symbols ({})", model.vocab_size, ginc.symbols);
}

TaskData PretrainConfig::Open(const TaskContext& context, std::unique_ptr<Tokenizer> given) const {
  PretrainData batches{seq_len};
  TaskData data = IsGinc() ? GenerateGinc(*this, context, batches)
                           : OpenFiles(*this, context, std::move(given), batches);
  return WithTask(std::move(data), batches, context.seed);
}

TaskData PretrainConfig::RandomData(const TaskContext& context) const {
  const int64_t length = seq_len, vocab_size = context.model.vocab_size;
  const auto get = [=, seed = context.seed, masks = mask_documents](int64_t first, int64_t count) {
    const auto ids = RandomTokens(seed, first * length, count * length + 1, vocab_size);
    TokenBatch batch{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
    // Masked samples have about three documents each.
    for (int64_t i = 0; masks && i < count * length; ++i)
      batch.document_positions.push_back(static_cast<int32_t>(i % length % (length / 3 + 1)));
    return batch;
  };
  const TokenSamples random{context.train.micro_batch_size, get};
  return WithTask({.vocab_size = vocab_size}, {seq_len, random, random}, context.seed);
}

}  // namespace starmoe
