#include "data/core/input_file.h"

#include <absl/strings/ascii.h>
#include <archive.h>
#include <unistd.h>

#include <utility>

#include "engine/base/error.h"

namespace starmoe {

InputFile::InputFile(Path path)
    : path_(std::move(path)), archive_(archive_read_new(), archive_read_free) {
  constexpr size_t kBlockBytes = 1 << 16;
  if (access(path_.c_str(), R_OK) != 0) FailOnFile("open", path_);
  archive* const stream = archive_.get();
  archive_read_support_filter_gzip(stream);
  archive_read_support_filter_zstd(stream);
  archive_read_support_filter_xz(stream);
  archive_read_support_filter_bzip2(stream);
  archive_read_support_format_raw(stream);
  archive_read_support_format_empty(stream);
  if (archive_read_open_filename(stream, path_.c_str(), kBlockBytes) != ARCHIVE_OK) RejectFile();
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(stream, &entry);
  if (status < ARCHIVE_WARN) RejectFile();
  ended_ = status == ARCHIVE_EOF;
}

std::string_view InputFile::Read() {
  const void* block = nullptr;
  size_t size = 0;
  while (size == 0 && !ended_) {
    la_int64_t offset = 0;
    const int status = archive_read_data_block(archive_.get(), &block, &size, &offset);
    if (status < ARCHIVE_OK) RejectFile();
    ended_ = status == ARCHIVE_EOF;
  }
  return {static_cast<const char*>(block), size};
}

int64_t InputFile::stored_bytes_read() const { return archive_filter_bytes(archive_.get(), -1); }

void InputFile::RejectFile() const {
  const char* reason = archive_error_string(archive_.get());
  Reject("{} is truncated or damaged: {}", path_.string(),
         reason == nullptr ? "it ends early" : reason);
}

std::string ContentExtension(const Path& path) {
  const Path name = absl::AsciiStrToLower(path.filename().string());
  for (const char* compressed : {".gz", ".zst", ".zstd", ".xz", ".bz2"}) {
    if (name.extension() == compressed) return name.stem().extension();
  }
  return name.extension();
}

}  // namespace starmoe
