#pragma once

#include <vector>

#include "data/glue/rows.h"
#include "engine/base/file.h"

namespace starmoe {

// A CSV or TSV as people save them. The header is found by the schema's names, and shows whether
// commas, semicolons or tabs separate the cells. Lines above it and blank rows are left out.
std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema);

}  // namespace starmoe
