#pragma once

#include <optional>
#include <vector>

#include "data/zero_shot/tasks.h"

namespace starmoe {

// The folder within `parent` that is named after the task: "ARC-Easy" or "race_high" will do.
std::optional<Path> FolderOfTask(const ZeroShotTask& task, const Path& parent);

// A file itself, or in a folder those of the task's split. Rejects a choice that is not clear.
std::vector<Path> FilesOfTask(const ZeroShotTask& task, const Path& data);

}  // namespace starmoe
