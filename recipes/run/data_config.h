#pragma once

#include <string>
#include <vector>

#include "data/synthetic/ginc.h"
#include "data/text/documents.h"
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
  std::string text_field = kDefaultTextField;
  std::string tokenizer;
  std::string cache;

  void Describe(Fields& f);
};

struct DataConfig {
  enum class Type { kFiles, kGinc };

  Type type = Type::kFiles;
  FilesConfig files;
  GincConfig ginc;
  int64_t seq_len = 256;
  bool shuffle = true;
  int64_t valid_samples = 0;

  void Describe(Fields& f);

  bool IsGinc() const { return type == Type::kGinc; }
  bool HasValid() const {
    return IsGinc() ? ginc.valid_documents > 0 : !files.valid.empty() || files.valid_fraction > 0;
  }
};

}  // namespace starmoe
