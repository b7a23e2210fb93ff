#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/file.h"

struct archive;

namespace starmoe {

// The bytes of a file, decompressed if they are gzip, zstd, xz or bzip2.
class InputFile {
 public:
  explicit InputFile(Path path);

  // The next block, valid until the following call; empty at the end. Rejects a truncated file.
  std::string_view Read();

  // How much of the file on disk has been used.
  int64_t stored_bytes_read() const;

  const Path& path() const { return path_; }

 private:
  [[noreturn]] void RejectFile() const;

  Path path_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  bool ended_ = false;
};

// "a.JSONL.gz" gives ".jsonl".
std::string ContentExtension(const Path& path);

}  // namespace starmoe
