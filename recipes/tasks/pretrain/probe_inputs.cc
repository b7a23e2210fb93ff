#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/base/portable.h"
#include "recipes/tasks/pretrain/pretrain_config.h"

namespace starmoe {
namespace {

constexpr size_t kLeastDocuments = 10;

// Reads the beginnings of documents as tokens.
class DocumentCutter {
 public:
  DocumentCutter(const EvaluationConfig& config, const StoredModel& stored,
                 const Tokenizer& tokenizer)
      : config_(config), stored_(stored), tokenizer_(tokenizer), length_(config.seq_len) {}

  // Each argument gives its first documents, for an equal share of what is left of the budget.
  std::vector<TokenBatch> Read(SourceBudget left) const {
    std::vector<TokenBatch> texts;
    const bool by_count = left.sources > 0;
    // Ten arguments or more are taken for single documents, not for a mixture.
    const bool is_mixture = config_.data.size() > 1 && config_.data.size() < kLeastDocuments;
    for (auto arguments = std::ssize(config_.data); const std::string& pattern : config_.data) {
      const SourceBudget share{CeilDiv(left.sources, arguments), CeilDiv(left.tokens, arguments)};
      --arguments;
      if ((by_count ? left.sources : left.tokens) <= 0) break;
      int64_t sources = 0, tokens = 0;
      for (TokenBatch& text : ReadFirst(pattern, share)) {
        ++sources;
        tokens += std::ssize(texts.emplace_back(std::move(text)).inputs);
      }
      left = {by_count ? left.sources - sources : 0, left.tokens - tokens};
      if (is_mixture && !share.IsMet(sources, tokens)) {
        Warn("{} falls short of its share, with {} documents and {} tokens", pattern, sources,
             tokens);
      }
    }
    return texts;
  }

 private:
  std::vector<TokenBatch> ReadFirst(const std::string& pattern, SourceBudget budget) const {
    DocumentReader reader(FindInputs({pattern}), config_.text);
    const size_t enough_bytes = 64 * length_;  // A whole book need not be tokenized.
    std::vector<TokenBatch> texts;
    std::string text;
    for (int64_t tokens = 0; !budget.IsMet(std::ssize(texts), tokens);) {
      const std::optional<Fragment> fragment = reader.Next();
      if (!fragment) break;
      if (text.size() < enough_bytes) text += fragment->text;
      if (!fragment->ends_document) continue;
      text.resize(CharacterStart(text, std::min(text.size(), enough_bytes)));
      TokenBatch cut = Cut(std::exchange(text, {}));
      if (cut.inputs.size() < 2) continue;
      tokens += std::ssize(texts.emplace_back(std::move(cut)).inputs);
    }
    return texts;
  }

  TokenBatch Cut(const std::string& text) const {
    std::vector<int32_t> ids = stored_.ReadsSpecialTokens() && !config_.no_start_token
                                   ? tokenizer_.EncodeWithSpecialTokens(text)
                                   : tokenizer_.Encode(text);
    if (ids.empty()) return {};
    ids.resize(std::min(std::ssize(ids), length_));
    if (const int32_t id = std::ranges::max(ids); id >= stored_.config().vocab_size) {
      Reject("the tokenizer gives the id {}, but {} has only {}", id, stored_.name(),
             stored_.config().vocab_size);
    }
    std::vector<int32_t> targets(ids.begin() + 1, ids.end());
    targets.push_back(-1);
    return {std::move(ids), std::move(targets)};
  }

  const EvaluationConfig& config_;
  const StoredModel& stored_;
  const Tokenizer& tokenizer_;
  int64_t length_;
};

}  // namespace

void PretrainConfig::PrepareProbe(EvaluationConfig& config, const StoredModel& stored) const {
  if (!config.tasks.empty()) Reject("--task is for a text classifier");
  config.tasks = {"perplexity"};
  if (config.seq_len == 0) config.seq_len = std::min(stored.context(), kUsualProbedLength);
}

Samples PretrainConfig::OpenProbeInputs(const EvaluationConfig& config, const StoredModel& stored,
                                        SourceBudget budget) const {
  const std::vector<Input> inputs = FindInputs(config.data);
  const auto has_rows = [&](const Input& input) {
    return input.Format(config.text) != FileFormat::kProse;
  };
  if (std::ranges::none_of(inputs, &Input::is_shard) &&
      (inputs.size() >= kLeastDocuments || std::ranges::any_of(inputs, has_rows))) {
    const auto texts = std::make_shared<const std::vector<TokenBatch>>(
        DocumentCutter(config, stored, *stored.RequireTokenizer(config.tokenizer)).Read(budget));
    if (texts->empty())
      Reject("{} has no document of two tokens or more", fmt::join(config.data, ", "));
    Samples documents = TextSamples(std::ssize(*texts), [texts](int64_t i) { return (*texts)[i]; });
    documents.order = Samples::StoredOrder::kChosen;
    return documents;
  }

  const int64_t length = config.seq_len;
  const ScoredCorpus opened = OpenCorpus(config, stored);
  const Corpus& corpus = opened.corpus;
  if (corpus.Samples(length) == 0) {
    Reject("{} has {} tokens, but one source needs {}; lower --seq-len", corpus.name(),
           corpus.tokens(), length + 1);
  }
  Inform("{} is not divided into documents, so each stretch of {} tokens counts as a source",
         corpus.name(), length);
  return opened.FirstStretches(corpus.Samples(length), length);
}

}  // namespace starmoe
