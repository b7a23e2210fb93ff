#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/file.h"

namespace starmoe {

class BufferedInput;

// The bytes of a file, decompressed for as long as their magic bytes are those of gzip, zstd, xz or
// bzip2. Archives, other compressions and Git LFS pointers are rejected by name.
class InputFile {
 public:
  static constexpr size_t kBlockBytes = 1 << 16;

  explicit InputFile(Path path);
  ~InputFile();

  // The next block, valid until the following call; empty at the end. All blocks but the last have
  // kBlockBytes. Rejects a truncation, a wrong checksum and bytes left over, so the content is
  // known to be sound only once the end is reached.
  std::string_view Read();

  // How much of the file on disk has been used.
  int64_t stored_bytes_read() const;

  const Path& path() const { return path_; }

 private:
  Path path_;
  std::unique_ptr<BufferedInput> content_;
  const BufferedInput* stored_;  // The file on disk, which is `content_` or owned by it.
};

// The extension under any compression's, in lower case: "a.JSONL.gz" gives ".jsonl".
std::string ContentExtension(const Path& path);

}  // namespace starmoe
