#pragma once

#include <functional>

#include "engine/base/file.h"

namespace starmoe {

// Rejects a path at which there is anything but an empty folder.
void CheckIsNewFolder(const Path& out);

// Has `fill` write into a draft, which becomes `out` only once it is whole.
void WriteNewFolder(const Path& out, const std::function<void(const Path& draft)>& fill);

}  // namespace starmoe
