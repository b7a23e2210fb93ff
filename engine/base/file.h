#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace starmoe {

using Path = std::filesystem::path;

bool IsFile(const Path& path);

// Expands "~/a" as the shell would. Other paths are unchanged.
std::string ExpandHome(const std::string& path);

// Throws for the current errno, as "cannot <action> <path>: <reason>".
[[noreturn]] void FailOnFile(std::string_view action, const Path& path);

// These read a whole file; a pipe will do.
void ReadBlocks(const Path& path, const std::function<void(std::string_view)>& take);
std::string ReadFile(const Path& path);

// Rejects a file too large for its `kind`, such as "a recipe", in case it is a misnamed corpus.
std::string ReadFileUpTo(int64_t most_mebibytes, const Path& path, std::string_view kind);

// Replaces `path` so that a reader, also after a power cut, finds the old or the new content.
void WriteFileAtomically(const Path& path, std::string_view content);

// Renames a finished file or folder into place and makes the new name durable.
void Publish(const Path& finished, const Path& path);

// Makes the names in a folder durable.
void SyncFolder(const Path& folder);

// An open file descriptor, which is closed with this object and is not inherited by other programs.
class Descriptor {
 public:
  // `flags` are those of open(2). A failure is reported as FailOnFile(action, path).
  Descriptor(const Path& path, int flags, std::string_view action = "open");
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return value_; }

 private:
  int value_;
};

// Unbuffered output that reports every failure, a full disk included.
class OutputFile {
 public:
  enum class Mode { kTruncate, kAppend };

  explicit OutputFile(Path path, Mode mode = Mode::kTruncate);

  void Write(std::span<const std::byte> bytes);
  void Write(std::string_view text) { Write(std::as_bytes(std::span(text))); }
  void Sync();

  // Takes an exclusive lock that ends with this object or the process. False if another has it.
  bool TryLock();

 private:
  Path path_;
  Descriptor descriptor_;
};

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace starmoe
