#include "recipes/model/installation.h"

#include <dlfcn.h>
#include <link.h>

namespace starmoe {
namespace {

// The shared library that holds this code; or the program, if it was linked in.
Path OwnFile() {
  Dl_info symbol;
  void* found = nullptr;
  dladdr1(reinterpret_cast<void*>(&OwnFile), &symbol, &found, RTLD_DL_LINKMAP);
  const char* name = found != nullptr ? static_cast<link_map*>(found)->l_name : "";
  return std::filesystem::canonical(*name != 0 ? name : "/proc/self/exe");
}

}  // namespace

std::string Version() { return STARMOE_VERSION; }

// In a build folder it is beside the library, which is installed in lib or in lib/ARCHITECTURE.
Path ShareFolder() {
  const Path own = OwnFile().parent_path();
  for (const Path& prefix : {own, own.parent_path()}) {
    if (std::filesystem::is_directory(prefix / "share/starmoe")) return prefix / "share/starmoe";
  }
  return own.parent_path().parent_path() / "share/starmoe";
}

std::string WithBundledText(const std::string& name) {
  constexpr std::string_view kBundled = "bundled:";
  if (!name.starts_with(kBundled)) return name;
  return ShareFolder() / "text" / name.substr(kBundled.size());
}

}  // namespace starmoe
