#pragma once

#include <string>

#include "engine/base/file.h"

namespace starmoe {

std::string Version();

// The folder of bundled recipes and text. It is found from the library's own place, so a build
// folder or an installation may be moved, and another program that links it finds the same.
Path ShareFolder();

// Turns bundled:NAME into the path of that installed text, and leaves any other name as it is.
std::string WithBundledText(const std::string& name);

}  // namespace starmoe
