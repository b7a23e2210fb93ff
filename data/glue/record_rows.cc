#include "data/glue/record_rows.h"

#include <cmath>
#include <optional>
#include <utility>

#include "data/glue/cells.h"
#include "data/text/records.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

bool IsMissing(const Json& value) {
  return value.is_null() || (value.is_number_float() && std::isnan(value.get<double>()));
}

Cells CellsOf(const Json& record, const Header& header, const std::string& location) {
  Cells cells(record.size());
  size_t column = 0;
  for (auto value = record.begin(); value != record.end(); ++value, ++column) {
    if (!header.IsUsed(column) || (IsMissing(*value) && !header.IsText(column))) continue;
    if (IsMissing(*value) || value->is_structured() || value->is_binary()) {
      Reject("{}: {} must be a string or a number, found {}", location, Shown(value.key()),
             IsMissing(*value) ? "null" : value->type_name());
    }
    cells[column] = value->is_string() ? value->get<std::string>() : value->dump();
  }
  return cells;
}

}  // namespace

std::vector<Row> ReadRecordRows(const Path& file, const Schema& schema) {
  RecordReader reader(file);
  std::vector<Row> rows;
  std::optional<Header> header;
  while (const std::optional<Json> record = reader.Next()) {
    const std::string location = reader.Location();
    Cells names;
    for (const auto& field : record->items()) names.push_back(field.key());
    if (!header || header->names() != names) header.emplace(std::move(names), schema, location);
    rows.push_back(header->Take(CellsOf(*record, *header, location), location));
  }
  return rows;
}

}  // namespace starmoe
