#pragma once

#include <cstdint>
#include <string>

#include "data/core/input_file.h"

namespace starmoe {

// A UTF-8 file, perhaps compressed, without its byte-order mark and with CRLF read as LF.
// Other bytes, and NUL, are rejected with their line. Read it by blocks or by lines, not both.
class TextFile {
 public:
  explicit TextFile(const Path& path) : file_(path) {}

  // The next few whole characters; empty at the end.
  std::string ReadBlock();

  // Reads a line without its ending. False at the end of the file.
  bool ReadLine(std::string& line);

  // "path:line" of the line last read.
  std::string Location() const;

  int64_t lines_read() const { return lines_read_; }
  int64_t stored_bytes_read() const { return file_.stored_bytes_read(); }

 private:
  // Cleans `undecoded_`, less the last few bytes if more input could change their meaning.
  std::string Decode(bool at_end);

  InputFile file_;
  std::string undecoded_;
  bool at_start_ = true;
  int64_t newlines_decoded_ = 0;

  std::string block_;  // What ReadLine is working through.
  size_t block_offset_ = 0;
  int64_t lines_read_ = 0;
};

}  // namespace starmoe
