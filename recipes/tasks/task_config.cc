#include "recipes/tasks/task_config.h"

#include <absl/strings/match.h>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/random.h"

namespace starmoe {

void TaskData::RecordValid(const std::string& valid_name, uint64_t valid_fingerprint,
                           int64_t scored) {
  valid_samples = scored;
  inputs[kValidInput] = {fmt::format("{} samples of {}", scored, valid_name),
                         Hash(std::to_string(scored), valid_fingerprint)};
}

void TaskConfig::DescribeFiles(Fields& f, std::string_view train_help,
                               std::string_view hold_out_help) {
  f.Add("train", train, train_help).ChoosesHeldOutData(valid.empty());
  f.Add("valid", valid, "The held-out data, given in the same way.").Affects(Impact::kResult);
  f.Add("valid_fraction", valid_fraction, hold_out_help).AtLeast(0).Affects(Impact::kResult);
  f.Require(valid_fraction < 1, "valid_fraction", "must be below 1, but is {}", valid_fraction);
  f.Require(valid_fraction == 0 || valid.empty(), "valid_fraction",
            "cannot go with data.valid; `data.valid=` clears an inherited one");
}

void TaskConfig::DescribeSampling(Fields& f) {
  f.Add("shuffle", shuffle, "Draw samples in a new random order each epoch.")
      .Affects(Impact::kRun)
      .ChoosesHeldOutData(false);
  f.Add("valid_samples", valid_samples,
        "The held-out samples to evaluate on: the first of a text, or labelled examples of all "
        "classes; 0 for all.")
      .AtLeast(0)
      .Affects(Impact::kResult);
}

void TaskConfig::DescribeEncoding(Fields& f, std::string& encoding) {
  f.Add("encoding", encoding,
        "The encoding of files that are not UTF-8 and have no byte-order mark, such as cp1252.")
      .ChoosesHeldOutData(false);
}

Samples TaskConfig::OpenProbeInputs(const EvaluationConfig& config, const StoredModel& stored,
                                    SourceBudget) const {
  return OpenScoredSamples(config, stored);
}

Samples TaskConfig::OpenScoredSamples(const EvaluationConfig& config,
                                      const StoredModel& stored) const {
  const std::optional<EvaluationKind> kind = FindEvaluation(config.tasks.at(0));
  STARMOE_CHECK(kind.has_value());
  return kind->plan(config, stored).jobs.at(0).samples;
}

std::optional<EvaluationKind> TaskConfig::FindEvaluation(const std::string& name) const {
  const auto is_it = [&](const std::string& known) { return absl::EqualsIgnoreCase(known, name); };
  for (const EvaluationKind& kind : Evaluations()) {
    if (kind.has_name ? kind.has_name(name) : std::ranges::any_of(kind.tasks, is_it)) return kind;
  }
  return std::nullopt;
}

std::unique_ptr<Tokenizer> TaskConfig::GivenTokenizer(const StoredModel* parent) const {
  if (!tokenizer.empty()) return OpenTokenizer(tokenizer);
  return parent != nullptr ? parent->OwnTokenizer() : nullptr;
}

std::vector<int32_t> RandomTokens(uint64_t seed, int64_t first, int64_t count, int64_t vocab_size) {
  const Random random(seed, "random data");
  const double span = std::log(static_cast<double>(vocab_size) + 1);
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto id = static_cast<int64_t>(std::expm1(span * random.Uniform(first + i)));
    ids[i] = static_cast<int32_t>(std::max<int64_t>(0, std::min(id, vocab_size - 1)));
  }
  return ids;
}

}  // namespace starmoe
