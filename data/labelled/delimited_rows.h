#pragma once

#include <vector>

#include "data/labelled/rows.h"
#include "engine/base/file.h"

namespace starmoe {

// Reads a CSV or TSV, whose header is found by the schema's names.
std::vector<Row> ReadDelimitedRows(const Path& file, const Schema& schema);

}  // namespace starmoe
