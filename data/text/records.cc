#include "data/text/records.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

// The module is never unloaded: its readers and its exceptions point into it.
ParquetRows* OpenParquet(const Path& file, const std::vector<std::string>& columns) {
  StampOf(file);  // A wrong name is a likelier fault than a missing module.
  void* module = dlopen(kParquetModuleFile, RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, kParquetModuleEntry) : nullptr;
  if (entry == nullptr) {
    Reject(
        "{} needs the Parquet module, which cannot be loaded ({}); tools/build makes it "
        "wherever pip can fetch Apache Arrow (see docs/data.md)",
        file.string(), dlerror());
  }
  return reinterpret_cast<decltype(&StarmoeOpenParquet)>(entry)(file, columns);
}

}  // namespace

bool IsParquet(const Path& file) { return ContentExtension(file) == ".parquet"; }

bool HoldsRecords(const Path& file) {
  const std::string extension = ContentExtension(file);
  return IsParquet(file) || extension == ".jsonl" || extension == ".json" || extension == ".ndjson";
}

std::optional<nlohmann::json> ParseRecord(std::string_view line, const Path& file, int64_t number) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return std::nullopt;
  if (IsNestedTooDeeply(line)) {
    Reject("{}:{}: nested deeper than {} levels", file.string(), number, kDeepestJson);
  }
  nlohmann::json record;
  try {
    record = nlohmann::json::parse(line);
  } catch (const nlohmann::json::exception& error) {
    // The parser counts lines of its own and may quote all of this one.
    std::string_view reason = error.what();
    if (const size_t column = reason.find("column"); column != std::string_view::npos) {
      reason.remove_prefix(column);
    }
    Reject("{}:{}: expected one JSON object a line: {}", file.string(), number,
           reason.substr(0, reason.find("; last read")));
  }
  if (!record.is_object()) {
    Reject("{}:{}: expected one JSON object a line, found {}", file.string(), number,
           record.type_name());
  }
  return std::optional<nlohmann::json>(std::in_place, std::move(record));
}

RecordReader::RecordReader(const Path& file, const std::vector<std::string>& columns)
    : file_(file) {
  if (IsParquet(file)) {
    rows_.reset(OpenParquet(file, columns));
  } else {
    lines_.emplace(file);
  }
}

std::optional<nlohmann::json> RecordReader::Next() {
  if (!lines_) {
    std::optional<nlohmann::json> row = rows_->Next();
    if (row) ++number_;
    return row;
  }
  for (std::string line; lines_->ReadLine(line);) {
    if (auto record = ParseRecord(line, file_, lines_->lines_read())) {
      number_ = lines_->lines_read();
      return record;
    }
  }
  return std::nullopt;
}

std::string RecordReader::Location() const {
  return fmt::format("{}{}{}", file_.string(), lines_ ? ":" : ", row ", number_);
}

int64_t RecordReader::stored_bytes_read() const {
  if (lines_) return lines_->stored_bytes_read();
  const auto rows = static_cast<double>(std::max<int64_t>(rows_->count(), 1));
  return static_cast<int64_t>(static_cast<double>(number_) / rows *
                              static_cast<double>(StampOf(file_).bytes));
}

}  // namespace starmoe
