#pragma once

#include <vector>

#include "data/labelled/rows.h"
#include "engine/base/file.h"

namespace starmoe {

// Numbers and booleans become their JSON text. A label or id that is null or NaN is none, and a
// row whose text is so is skipped and counted.
std::vector<Row> ReadRecordRows(const Path& file, const Schema& schema);

}  // namespace starmoe
