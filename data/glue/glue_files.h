#pragma once

#include <string>
#include <vector>

#include "data/glue/glue.h"
#include "data/labelled/rows.h"

namespace starmoe {

// The task that a folder is named after, such as "SST-2" or "diagnostic". Null if there is none.
const GlueTask* TaskOfFolder(const Path& folder);

// What a split's files are called, less their extensions, in a folder that is named after the task.
std::vector<std::string> SplitNames(const GlueTask& task, Split split);

// The files that could hold the split, in the task's folder or in a folder of those.
std::vector<Path> CandidatesFor(const GlueTask& task, const Path& folder, Split split);

// Rejects candidates that are neither one file nor all the shards of one.
void RequireOneWhole(const std::vector<Path>& candidates);

// Reads GLUE's own TSV, or the hub's JSON lines or Parquet.
std::vector<Row> ReadGlueRows(const GlueTask& task, const Path& file);

}  // namespace starmoe
