#include "engine/base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "engine/base/error.h"

namespace starmoe {
namespace {

ErrorCode CodeFor(int number) {
  switch (number) {
    case ENOENT:
      return ErrorCode::kNotFound;
    case EISDIR:
    case ENOTDIR:
    case EACCES:
    case EROFS:
    case ENAMETOOLONG:
      return ErrorCode::kInvalidArgument;
    default:
      return ErrorCode::kUnavailable;
  }
}

}  // namespace

bool IsFile(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::string ExpandHome(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

void FailOnFile(std::string_view action, const Path& path) {
  const int number = errno;
  Fail(CodeFor(number), "cannot {} {}: {}", action, path.string(), std::strerror(number));
}

void ReadBlocks(const Path& path, const std::function<void(std::string_view)>& take) {
  const Descriptor file(path, O_RDONLY);
  std::array<char, 1 << 16> block;
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count > 0) take({block.data(), static_cast<size_t>(count)});
    if (count < 0 && errno != EINTR) FailOnFile("read", path);
  }
}

std::string ReadFile(const Path& path) {
  std::string content;
  ReadBlocks(path, [&](std::string_view block) { content += block; });
  return content;
}

std::string ReadFileUpTo(int64_t most_mebibytes, const Path& path, std::string_view kind) {
  std::string content;
  ReadBlocks(path, [&](std::string_view block) {
    content += block;
    if (std::ssize(content) > most_mebibytes << 20) {
      Reject("{} is larger than {} MiB, the limit for {}", path.string(), most_mebibytes, kind);
    }
  });
  return content;
}

void WriteFileAtomically(const Path& path, std::string_view content) {
  const Path partial = path.string() + ".partial";
  OutputFile file(partial);
  file.Write(content);
  file.Sync();
  Publish(partial, path);
}

void Publish(const Path& finished, const Path& path) {
  if (rename(finished.c_str(), path.c_str()) != 0) FailOnFile("create", path);
  SyncFolder(std::filesystem::absolute(path).parent_path());
}

void SyncFolder(const Path& folder) {
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  const Descriptor descriptor(folder, O_RDONLY);
  if (fsync(descriptor.get()) != 0 && errno != EINVAL) FailOnFile("sync", folder);
}

Descriptor::Descriptor(const Path& path, int flags, std::string_view action)
    : value_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (value_ < 0) FailOnFile(action, path);
}

Descriptor::~Descriptor() { close(value_); }

OutputFile::OutputFile(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(path_, O_WRONLY | O_CREAT | (mode == Mode::kAppend ? O_APPEND : O_TRUNC),
                  "write") {}

void OutputFile::Write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) FailOnFile("write", path_);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void OutputFile::Sync() {
  if (fsync(descriptor_.get()) != 0) FailOnFile("write", path_);
}

bool OutputFile::TryLock() {
  // Where the file system has no locks (Lustre, by default), working unguarded beats not working.
  return flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

MappedFile::MappedFile(const Path& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (fstat(file.get(), &status) != 0) FailOnFile("read", path);
  if (!S_ISREG(status.st_mode)) Reject("{} is not a regular file", path.string());
  if (status.st_size == 0) return;
  void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) FailOnFile("map", path);
  bytes_ = {static_cast<std::byte*>(address), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace starmoe
