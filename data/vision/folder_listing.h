#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// A folder's names in byte order, without sidecars. Links count as what they point to.
struct FolderListing {
  std::vector<std::string> folders;
  std::vector<std::string> files;   // Includes broken links, so that reading them says so.
  std::vector<std::string> hidden;  // Files and folders whose names start with a dot.
};

FolderListing ListFolder(const Path& folder);

}  // namespace starmoe
