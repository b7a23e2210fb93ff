#include "recipes/run/installation.h"

namespace starmoe {

std::string Version() { return STARMOE_VERSION; }

Path ShareFolder() {
  const Path programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const Path in_build = programs / "share/starmoe";
  return std::filesystem::is_directory(in_build) ? in_build
                                                 : programs.parent_path() / "share/starmoe";
}

}  // namespace starmoe
