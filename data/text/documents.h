#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/text/text_file.h"

namespace starmoe {

// A document or, as a plain text file may not fit in memory, the next part of one.
struct Fragment {
  std::string text;
  size_t file;  // Its index among the files being read.
  bool ends_document;
};

// Whether the name says that the file has one JSON document a line. Any other is one document.
bool IsJsonLines(const Path& file);

// Streams the documents of text and JSON-lines files, in order.
class DocumentReader {
 public:
  explicit DocumentReader(std::vector<Path> files);

  std::optional<Fragment> Next();

  // The share of the files' bytes that has been read.
  double Progress() const;

 private:
  std::optional<Fragment> NextLine(TextFile& file) const;
  std::optional<Fragment> NextBlock(TextFile& file) const;

  std::vector<Path> files_;
  int64_t total_bytes_ = 0;
  int64_t finished_bytes_ = 0;

  size_t index_ = 0;
  std::optional<TextFile> file_;  // files_[index_], once opened.
  bool json_lines_ = false;
};

}  // namespace starmoe
