#include "engine/base/folder_handle.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <system_error>

namespace starmoe {

// With the process's number in it, the path also serves the programs that a callback starts.
FolderHandle::FolderHandle()
    : descriptor_("/dev/null", O_PATH),
      path_(std::filesystem::canonical("/proc/self") / "fd" / std::to_string(descriptor_.get())) {}

void FolderHandle::Open(const Path& folder) {
  const Descriptor opened(folder, O_PATH | O_DIRECTORY);
  if (dup3(opened.get(), descriptor_.get(), O_CLOEXEC) < 0) FailOnFile("open", folder);
  opened_as_ = folder;
}

Path FolderHandle::CurrentName() const {
  std::error_code ignored;
  if (std::filesystem::equivalent(opened_as_, path_, ignored)) return opened_as_;
  return std::filesystem::read_symlink(path_, ignored);
}

}  // namespace starmoe
