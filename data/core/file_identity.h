#pragma once

#include <sys/stat.h>

#include <compare>
#include <cstdint>

#include "engine/base/file.h"

namespace starmoe {

// What all paths and links to one file share. A file that is not there has zeros.
struct FileIdentity {
  uint64_t device = 0, inode = 0, bytes = 0;

  auto operator<=>(const FileIdentity&) const = default;
};

inline FileIdentity IdentityOf(const Path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return {};
  return {status.st_dev, status.st_ino, static_cast<uint64_t>(status.st_size)};
}

}  // namespace starmoe
