#include "engine/base/folder_handle.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <system_error>

namespace starmoe {

FolderHandle::FolderHandle(const Path& folder)
    : opened_as_(folder), descriptor_(open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0) FailOnFile("open", folder);
  // With the process's number in it, the path also serves the programs that a callback starts.
  path_ = std::filesystem::canonical("/proc/self") / "fd" / std::to_string(descriptor_);
}

FolderHandle::~FolderHandle() { close(descriptor_); }

Path FolderHandle::CurrentName() const {
  std::error_code ignored;
  if (std::filesystem::equivalent(opened_as_, path_, ignored)) return opened_as_;
  return std::filesystem::read_symlink(path_, ignored);
}

}  // namespace starmoe
