#pragma once

#include <string>
#include <vector>

#include "data/synthetic/ginc.h"
#include "engine/config/fields.h"

namespace starmoe {

struct FilesConfig {
  std::vector<std::string> train;
  std::vector<std::string> valid;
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
  bool HasValid() const { return IsGinc() ? ginc.valid_documents > 0 : !files.valid.empty(); }
};

}  // namespace starmoe
