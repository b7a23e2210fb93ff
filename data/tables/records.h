#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/core/parquet_module.h"
#include "data/tables/file_format.h"
#include "data/tables/json_records.h"

namespace starmoe {

// Streams one JSON object for each row of a Parquet file, or for each object of any other file.
//
// Parquet's structs become objects, its maps lists of {key, value}, and its bytes JSON's binary
// values. Dates, times and decimals become text.
class RecordReader {
 public:
  // `columns` is a hint of what to read: a record may have other fields, or lack some of these.
  explicit RecordReader(const Path& file, const std::vector<std::string>& columns = {},
                        const std::string& encoding = "");

  std::optional<nlohmann::json> Next();

  // Where the last record was: "file:line" or "file, row N". Both count from 1.
  std::string Location() const;

  // About how much of the file on disk has been used.
  int64_t stored_bytes_read() const;

 private:
  Path file_;
  std::optional<JsonSplitter> objects_;
  std::unique_ptr<ParquetRows> rows_;
  int64_t number_ = 0;
};

}  // namespace starmoe
