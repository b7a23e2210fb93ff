#pragma once

#include <string_view>

#include "engine/base/error.h"
#include "engine/base/file.h"

namespace starmoe {

// A clone made without Git LFS has a few lines of text in place of each large file. Readers call
// this with the first bytes of a user's file, before they report it as damaged or read it as text.
inline void RejectLfsPointer(const Path& file, std::string_view start) {
  if (!start.starts_with("version https://git-lfs.github.com/spec/v1")) return;
  Reject("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
         file.string());
}

}  // namespace starmoe
