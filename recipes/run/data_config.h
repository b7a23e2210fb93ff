#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "data/labelled/table.h"
#include "data/synthetic/ginc.h"
#include "data/text/inputs.h"
#include "data/vision/framing.h"
#include "engine/config/fields.h"

namespace starmoe {

// One corpus of data.train or data.valid.
struct WeightedInputs {
  std::string written_weight;  // Empty in a plain list.
  double weight = 1;
  std::vector<std::string> patterns;
};

// A list that starts with a number and a name is a blend, in which each number starts a corpus:
// [0.7, a, 0.3, b, c]. Any other list is one corpus.
std::vector<WeightedInputs> SplitByWeights(const std::vector<std::string>& list);

struct FilesConfig {
  std::vector<std::string> train;
  std::vector<std::string> valid;
  double valid_fraction = 0;
  TextOptions text;
  std::string tokenizer;
  std::string cache;

  void Describe(Fields& f);
  void DescribeHoldOut(Fields& f, std::string_view help);
};

// Beside files.train, valid, valid_fraction and tokenizer.
struct TextsConfig {
  std::string task;  // Of GLUE; empty for a user's own table.
  TableColumns columns;

  void Describe(Fields& f);
};

// Beside files.train, valid and valid_fraction.
struct ImagesConfig {
  std::string classes;
  Augmentation augmentation;
  bool skip_broken = false;
  int64_t workers = 0;

  void Describe(Fields& f);
};

struct DataConfig {
  // The last two are set by the recipe's task, before Describe.
  enum class Type { kFiles, kGinc, kTexts, kImages };

  Type type = Type::kFiles;
  FilesConfig files;
  GincConfig ginc;
  TextsConfig texts;
  ImagesConfig images;
  double label_smoothing = 0;
  int64_t seq_len = 256;
  bool shuffle = true;
  int64_t valid_samples = 0;

  void Describe(Fields& f);

  bool IsGinc() const { return type == Type::kGinc; }
  bool IsLabelled() const { return type == Type::kTexts || type == Type::kImages; }
  bool HasTokenizer() const { return type == Type::kFiles || type == Type::kTexts; }
  int64_t ValidSamplesOf(int64_t all) const {
    return valid_samples > 0 ? std::min(all, valid_samples) : all;
  }
  bool HasValid() const {
    if (IsGinc()) return ginc.valid_documents > 0;
    return !files.valid.empty() || files.valid_fraction > 0 || !texts.task.empty();
  }

 private:
  void DescribeLabelled(Fields& f);
};

}  // namespace starmoe
