#include "recipes/run/probe_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/base/portable.h"
#include "recipes/run/evaluation_plan.h"

namespace starmoe {
namespace {

constexpr int64_t kUsualLength = 1024;
constexpr size_t kLeastDocuments = 10;

// The beginnings of documents, as tokens.
class DocumentCutter {
 public:
  DocumentCutter(const EvaluationConfig& config, const ModelSource& source,
                 const Tokenizer& tokenizer)
      : config_(config),
        source_(source),
        tokenizer_(tokenizer),
        length_(ProbedLength(config, source)) {}

  // Each argument gives its first documents, for an equal share of what is left of the budget.
  std::vector<TokenBatch> Read(SourceBudget left) const {
    std::vector<TokenBatch> texts;
    const bool by_count = left.sources > 0;
    // Many arguments are rather a document each.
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

  // A model of ours has never seen a start token.
  TokenBatch Cut(const std::string& text) const {
    std::vector<int32_t> ids =
        source_.is_imported() ? tokenizer_.EncodeWithSpecialTokens(text) : tokenizer_.Encode(text);
    if (ids.empty()) return {};
    ids.resize(std::min(std::ssize(ids), length_));
    if (const int32_t id = std::ranges::max(ids); id >= source_.config().vocab_size) {
      Reject("the tokenizer gives the id {}, but {} has only {}", id, source_.name(),
             source_.config().vocab_size);
    }
    std::vector<int32_t> targets(ids.begin() + 1, ids.end());
    targets.push_back(-1);
    return {std::move(ids), std::move(targets)};
  }

  const EvaluationConfig& config_;
  const ModelSource& source_;
  const Tokenizer& tokenizer_;
  int64_t length_;
};

std::function<Sources(const LoadedModel&)> OpenTexts(const EvaluationConfig& config,
                                                     const ModelSource& source,
                                                     SourceBudget budget) {
  const std::vector<Input> inputs = FindInputs(config.data);
  const auto has_rows = [&](const Input& input) {
    return input.Format(config.text) != FileFormat::kProse;
  };
  if (std::ranges::none_of(inputs, &Input::is_shard) &&
      (inputs.size() >= kLeastDocuments || std::ranges::any_of(inputs, has_rows))) {
    const std::unique_ptr<Tokenizer> tokenizer = RequireTokenizer(source, config.tokenizer);
    const std::vector<TokenBatch> texts = DocumentCutter(config, source, *tokenizer).Read(budget);
    if (texts.empty())
      Reject("{} has no document of two tokens or more", fmt::join(config.data, ", "));
    return [=](const LoadedModel& model) { return TextSources(model.llama(), texts); };
  }

  const int64_t length = ProbedLength(config, source), vocab_size = source.config().vocab_size;
  const Corpus corpus = OpenCorpus(config, source).corpus;
  if (corpus.Samples(length) == 0) {
    Reject("{} has {} tokens, but one source needs {}; lower --seq-len", corpus.name(),
           corpus.tokens(), length + 1);
  }
  Inform("{} is not divided into documents, so each stretch of {} tokens counts as a source",
         corpus.name(), length);
  const auto sample = [=](int64_t index) {
    std::vector<int32_t> ids(length + 1);
    corpus.Read(index * length, ids, vocab_size);
    return TokenBatch{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
  };
  return [=](const LoadedModel& model) {
    return SampleSources(model.llama(), corpus.Samples(length), sample, budget);
  };
}

}  // namespace

int64_t ProbedLength(const EvaluationConfig& config, const ModelSource& source) {
  if (source.config().family == Family::kVit) return source.context();
  if (config.seq_len > 0) return config.seq_len;
  if (source.config().family == Family::kBert && !source.is_imported()) return source.seq_len();
  return std::min(source.context(), kUsualLength);
}

std::string UsualTask(const ModelSource& source) {
  if (source.config().family == Family::kLlama) return "perplexity";
  if (source.config().family == Family::kVit) return "imagenet";
  const ConfigNode* glue = source.data().Find("task");
  return glue != nullptr && !glue->text.empty() ? glue->text : "table";
}

std::function<Sources(const LoadedModel&)> OpenSources(const EvaluationConfig& config,
                                                       const ModelSource& source,
                                                       SourceBudget budget) {
  if (!source.config().IsEncoder()) return OpenTexts(config, source, budget);
  return
      [budget, examples = PlanTasks(config, source).jobs.at(0).examples](const LoadedModel& model) {
        return ExampleSources(model.classifier(), examples, budget);
      };
}

}  // namespace starmoe
