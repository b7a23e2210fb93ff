#pragma once

#include <string>

#include "engine/base/file.h"

namespace starmoe {

std::string Version();

// The folder of bundled recipes and text. It is found from the program's own place, so a build
// folder or an installation may be moved.
Path ShareFolder();

}  // namespace starmoe
