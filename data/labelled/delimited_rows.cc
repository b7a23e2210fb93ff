#include "data/labelled/delimited_rows.h"

#include <utility>

#include "data/tables/delimited_file.h"

namespace starmoe {

std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema) {
  DelimitedFile table(file, schema.encoding,
                      [&](const Cells& names) { return CountColumns(names, schema); });
  if (table.names().empty()) return {};
  const Header header(table.names(), schema, table.Location());
  std::vector<Row> rows;
  while (std::optional<Cells> cells = table.Next()) {
    rows.push_back(header.Take(std::move(*cells), table.Location()));
  }
  return rows;
}

}  // namespace starmoe
