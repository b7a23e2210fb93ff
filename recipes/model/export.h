#pragma once

#include <cstdint>
#include <string>

#include "recipes/model/stored_model.h"

namespace starmoe {

struct ExportConfig {
  enum class Precision { kFp32, kBf16 };

  Precision precision = Precision::kFp32;
  int64_t context = 0;
  double shard_gb = 5;
  std::string tokenizer;

  void Describe(Fields& f);
};

// Writes a folder that stock transformers loads, whole or not at all, and returns its model_type.
// `out` must be new or empty.
std::string ExportModel(const StoredModel& stored, const ExportConfig& config, const Path& out);

}  // namespace starmoe
