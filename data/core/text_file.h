#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/core/input_file.h"

namespace starmoe {

// The most bytes in one line of a table, or in one record.
inline constexpr size_t kMostRecordBytes = size_t{256} << 20;

// A file of text, perhaps compressed, as UTF-8 without a byte-order mark and with CRLF read as LF.
// Bytes outside its encoding, and NUL, are rejected with their line. Read it by blocks or by lines,
// not both.
class TextFile {
 public:
  // `encoding` applies to a file that has no byte-order mark and is not UTF-8. It is empty where
  // the user has no key to name one.
  explicit TextFile(const Path& path, std::string encoding = "");
  ~TextFile();

  // The next few whole characters; empty at the end.
  std::string ReadBlock();

  // Reads a line without its ending. False at the end of the file.
  bool ReadLine(std::string& line);

  // "path:line" of the line last read.
  std::string Location() const;

  const Path& path() const { return file_.path(); }
  int64_t lines_read() const { return lines_read_; }
  int64_t stored_bytes_read() const { return file_.stored_bytes_read(); }

 private:
  class Transcoder;

  // Cleans `undecoded_`, less the last few bytes if more input could change their meaning.
  std::string Decode(bool at_end);

  void SettleEncoding(std::string_view block);
  [[noreturn]] void RejectBytes(std::string_view problem) const;

  InputFile file_;
  std::string encoding_;
  bool is_encoding_settled_ = false;
  std::unique_ptr<Transcoder> transcoder_;  // Null for UTF-8.
  std::string undecoded_;
  bool at_start_ = true;
  int64_t newlines_decoded_ = 0;

  std::string block_;  // What ReadLine is working through.
  size_t block_offset_ = 0;
  int64_t lines_read_ = 0;
};

}  // namespace starmoe
