#include <cmath>
#include <optional>
#include <utility>

#include "data/labelled/rows.h"
#include "data/tables/delimited_file.h"
#include "data/tables/records.h"
#include "data/tables/values.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

bool IsMissing(const Json& value) {
  return value.is_null() || (value.is_number_float() && std::isnan(value.get<double>()));
}

// A record's values as text, or nothing if one of its texts is missing.
std::optional<RowValues> ValuesOf(const Json& record, const Header& header,
                                  const std::string& location) {
  RowValues values(record.size());
  size_t column = 0;
  for (auto value = record.begin(); value != record.end(); ++value, ++column) {
    if (IsMissing(*value) && header.IsText(column)) return std::nullopt;
    if (IsMissing(*value) || !header.IsUsed(column)) continue;
    if (value->is_structured() || value->is_binary()) {
      Reject("{}: {} must be a string or a number, found {}", location, Shown(value.key()),
             value->type_name());
    }
    values[column] = value->is_string() ? value->get<std::string>() : value->dump();
  }
  return values;
}

}  // namespace

std::vector<Row> ReadRecordRows(const Path& file, const Schema& schema) {
  RecordReader reader(file, {}, schema.encoding);
  std::vector<Row> rows;
  std::optional<Header> header;
  int64_t skipped = 0, skipped_lately = 0;
  while (const std::optional<Json> record = reader.Next()) {
    const std::string location = reader.Location();
    RowValues names;
    for (const auto& field : record->items()) names.push_back(field.key());
    // The first record must have the columns. A later one without any text is skipped.
    const bool has_text = !header || header->names() == names || CountColumns(names, schema) > 0;
    if (has_text && (!header || header->names() != names)) {
      header.emplace(std::move(names), schema, location);
    }
    if (std::optional<RowValues> values =
            has_text ? ValuesOf(*record, *header, location) : std::nullopt) {
      rows.push_back(header->Take(std::move(*values), location));
      rows.back().skipped_before = std::exchange(skipped_lately, 0);
    } else {
      ++skipped;
      ++skipped_lately;
    }
  }
  if (skipped > 0) Warn("{}: skipped {} rows that have no text", file.string(), skipped);
  return rows;
}

std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema) {
  DelimitedFile table(file, schema.encoding,
                      [&](const RowValues& names) { return CountColumns(names, schema); });
  if (table.names().empty()) return {};
  const Header header(table.names(), schema, table.Location());
  std::vector<Row> rows;
  while (std::optional<RowValues> values = table.Next()) {
    rows.push_back(header.Take(std::move(*values), table.Location()));
  }
  return rows;
}

}  // namespace starmoe
