#pragma once

#include <vector>

#include "data/glue/glue.h"
#include "data/labelled/rows.h"

namespace starmoe {

// From GLUE's own TSV, or the hub's JSON lines or Parquet.
std::vector<Row> ReadGlueRows(const GlueTask& task, const Path& file);

}  // namespace starmoe
