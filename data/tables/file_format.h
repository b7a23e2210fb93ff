#pragma once

#include <string>

#include "engine/base/file.h"

namespace starmoe {

enum class FileFormat { kParquet, kJson, kDelimited, kProse };

// What a file holds. Its first bytes decide if they are Parquet's or JSON's, and otherwise its
// extension. A file that neither gives away is delimited if it starts as a table does: with a
// header, which may have `column`, or with rows of tabs. The rest is prose. docs/data.md has the
// details.
FileFormat FormatOf(const Path& file, const std::string& encoding = "",
                    const std::string& column = "");

// Whether the extension is Parquet's or JSON's. Searches of a folder go by this, and open no file.
bool HasRecordsExtension(const Path& file);

// Whether the content is Parquet or JSON.
inline bool HoldsRecords(const Path& file, const std::string& encoding = "") {
  const FileFormat format = FormatOf(file, encoding);
  return format == FileFormat::kParquet || format == FileFormat::kJson;
}

}  // namespace starmoe
