#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// Returns one self-contained HTML page. Each folder holds a run, a study or a probe's results.
std::string ReportOf(const std::vector<Path>& folders);

// Writes report.html into such a folder, unless it is up to date. A failure is only a warning,
// since the work that it would report on is done.
void WriteOwnReport(const Path& folder);

// Whether ReportOf made the file, so that nothing is lost by making it again.
bool IsReport(const Path& file);

}  // namespace starmoe
