#pragma once

#include <optional>
#include <vector>

#include "data/zero_shot/tasks.h"

namespace starmoe {

// The folder within `parent` that is named after the task: "ARC-Easy" or "race_high" will do.
std::optional<Path> FolderOfTask(const ZeroShotTask& task, const Path& parent);

// The file `data` itself, or the files of the task's split in that folder. Rejects an ambiguity.
std::vector<Path> FilesOfTask(const ZeroShotTask& task, const Path& data);

}  // namespace starmoe
