#include "recipes/run/data_config.h"

#include <absl/strings/numbers.h>

#include <cmath>
#include <optional>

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

}  // namespace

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

void FilesConfig::Describe(Fields& f) {
  f.Add("train", train, "Text files, shards or globs. To blend corpora: [0.7, a, 0.3, b].");
  f.Add("valid", valid, "Held-out data, given in the same way.");
  CheckWeights(f, "train", train);
  CheckWeights(f, "valid", valid);
  f.Add("valid_fraction", valid_fraction, "Or hold out this share of each corpus, from its end.")
      .AtLeast(0);
  f.Require(valid_fraction < 1, "valid_fraction", "must be below 1, but is {}", valid_fraction);
  f.Require(valid_fraction == 0 || valid.empty(), "valid_fraction",
            "cannot go with data.valid; `data.valid=` clears an inherited one");
  f.Add("text_field", text_field, "The field of JSON lines, or column of Parquet, with the text.");
  f.Add("tokenizer", tokenizer,
        "Its file, folder or hub name. Default: init_from's, or one is trained.")
      .IsPath();
  f.Add("cache", cache, "The folder for tokenized text. Default: ~/.cache/starmoe/tokens.")
      .IsPath();
}

void DataConfig::Describe(Fields& f) {
  f.Choice("type", type, {"files", "ginc"}, "Read from files, or generated.");
  f.Tolerate(IsGinc() ? Fields::Write(files) : Fields::Write(ginc));
  IsGinc() ? ginc.Describe(f) : files.Describe(f);
  f.Add("seq_len", seq_len, "Tokens in a sequence.").Between(1, Noise::kMostPositions);
  f.Add("shuffle", shuffle, "Draw samples in a new random order each epoch.");
  f.Add("valid_samples", valid_samples, "Evaluate on the first so many; 0 for all.").AtLeast(0);
  if (!IsGinc()) return;
  constexpr const char* kTooFew = "come to {} tokens, but one sample needs {} (seq_len + 1)";
  const int64_t train = ginc.documents * ginc.document_length;
  const int64_t valid = ginc.valid_documents * ginc.valid_length;
  f.Require(train > seq_len, "documents", kTooFew, train, seq_len + 1);
  f.Require(valid == 0 || valid > seq_len, "valid_documents", kTooFew, valid, seq_len + 1);
}

}  // namespace starmoe
