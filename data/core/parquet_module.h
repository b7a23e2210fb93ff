#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/file.h"

// Parquet is read by a module that is loaded on demand, so that the program starts, and its bundle
// stays small, without Apache Arrow. This is all that the module exports.

namespace starmoe {

inline constexpr const char* kParquetModuleFile = "libstarmoe_parquet.so";
inline constexpr const char* kParquetModuleEntry = "StarmoeOpenParquet";

// The rows of a Parquet file, each as an object of its columns.
class ParquetRows {
 public:
  virtual ~ParquetRows() = default;

  virtual int64_t count() const = 0;
  virtual std::optional<nlohmann::json> Next() = 0;
};

}  // namespace starmoe

// Reads those of `columns` that the file has; if it has none of them, all. The caller owns the
// result. This function and the result's methods throw an Error that names the file.
extern "C" __attribute__((visibility("default"))) starmoe::ParquetRows* StarmoeOpenParquet(
    const starmoe::Path& file, const std::vector<std::string>& columns);
