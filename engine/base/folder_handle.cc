#include "engine/base/folder_handle.h"

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <system_error>

namespace starmoe {

// With the process's number in it, the path also serves the programs that a callback starts.
FolderHandle::FolderHandle()
    : descriptor_(open("/dev/null", O_PATH | O_CLOEXEC)),
      path_(std::filesystem::canonical("/proc/self") / "fd" / std::to_string(descriptor_)) {
  if (descriptor_ < 0) FailOnFile("open", "/dev/null");
}

void FolderHandle::Open(const Path& folder) {
  const int opened = open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0 || dup3(opened, descriptor_, O_CLOEXEC) < 0) FailOnFile("open", folder);
  close(opened);
  opened_as_ = folder;
}

FolderHandle::~FolderHandle() { close(descriptor_); }

Path FolderHandle::CurrentName() const {
  std::error_code ignored;
  if (std::filesystem::equivalent(opened_as_, path_, ignored)) return opened_as_;
  return std::filesystem::read_symlink(path_, ignored);
}

}  // namespace starmoe
