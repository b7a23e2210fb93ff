#include "data/core/file_system.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>

namespace starmoe {

std::vector<Path> Glob(const std::string& pattern) {
  if (access(pattern.c_str(), F_OK) == 0) return {pattern};
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found);
  std::vector<std::string> names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(names);  // glob's own order depends on the locale.
  return {names.begin(), names.end()};
}

FileStamp StampOf(const Path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) FailOnFile("open", file);
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec);
  };
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

void CreateFolder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return;
  errno = error.value();
  FailOnFile("create", folder);
}

}  // namespace starmoe
