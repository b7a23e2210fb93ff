#pragma once

#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// Names in byte order, without hidden ones. Links count as what they point to.
struct FolderListing {
  std::vector<std::string> folders;
  std::vector<std::string> files;  // With links to nothing, so that reading them says so.
};

FolderListing ListFolder(const Path& folder);

}  // namespace starmoe
