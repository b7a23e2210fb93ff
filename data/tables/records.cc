#include "data/tables/records.h"

#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "data/core/file_system.h"
#include "engine/base/error.h"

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

RecordReader::RecordReader(const Path& file, const std::vector<std::string>& columns,
                           const std::string& encoding)
    : file_(file) {
  if (FormatOf(file, encoding) == FileFormat::kParquet) {
    rows_.reset(OpenParquet(file, columns));
  } else {
    objects_.emplace(file, encoding);
  }
}

std::optional<nlohmann::json> RecordReader::Next() {
  if (!objects_) {
    std::optional<nlohmann::json> row = rows_->Next();
    if (row) ++number_;
    return row;
  }
  const std::optional<RawRecord> record = objects_->Next();
  if (!record) return std::nullopt;
  number_ = record->line;
  return std::optional<nlohmann::json>(std::in_place, ParseRecord(*record, file_));
}

std::string RecordReader::Location() const {
  return fmt::format("{}{}{}", file_.string(), objects_ ? ":" : ", row ", number_);
}

int64_t RecordReader::stored_bytes_read() const {
  if (objects_) return objects_->stored_bytes_read();
  const auto rows = static_cast<double>(std::max<int64_t>(rows_->count(), 1));
  return static_cast<int64_t>(static_cast<double>(number_) / rows *
                              static_cast<double>(StampOf(file_).bytes));
}

}  // namespace starmoe
