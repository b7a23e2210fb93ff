#pragma once

#include "engine/base/file.h"

namespace starmoe {

// An open folder, which stays within reach when the user renames or moves it.
class FolderHandle {
 public:
  FolderHandle();  // path() is fixed from here on, but is usable only after Open.

  void Open(const Path& folder);

  // A path under /proc that leads into the folder for as long as this object exists.
  const Path& path() const { return path_; }

  // The folder's name for messages: the one that it was opened by, unless it has moved.
  Path CurrentName() const;

 private:
  Path opened_as_;
  Descriptor descriptor_;
  Path path_;
};

}  // namespace starmoe
