#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/text/text_file.h"

namespace starmoe {

class RecordReader;

inline constexpr const char* kDefaultTextField = "text";

// A document or, as a plain text file may not fit in memory, the next part of one.
struct Fragment {
  std::string text;
  size_t file;  // Its index among the files being read.
  bool ends_document;
};

// Streams the documents of text, JSON-lines and Parquet files, in order. It reads a little ahead,
// and parses JSON on all cores.
class DocumentReader {
 public:
  explicit DocumentReader(std::vector<Path> files, std::string text_field = kDefaultTextField);
  ~DocumentReader();

  std::optional<Fragment> Next();

  // The share of the files' bytes that has been read.
  double Progress() const;

 private:
  using Chunk = std::future<std::vector<Fragment>>;

  // Each takes the next stretch of the current file, and closes the file at its end.
  Chunk ReadChunk();
  Chunk ReadLines(TextFile& file);
  Chunk ReadRows(RecordReader& file);
  Chunk ReadPlainText(TextFile& file);
  void CloseFile();

  std::vector<Path> files_;
  std::string text_field_;
  int64_t total_bytes_ = 0;
  int64_t finished_bytes_ = 0;

  size_t index_ = 0;
  std::unique_ptr<TextFile> text_;  // One of these is files_[index_], once opened.
  std::unique_ptr<RecordReader> rows_;

  std::deque<Chunk> ahead_;
  std::vector<Fragment> ready_;
  size_t taken_ = 0;
};

}  // namespace starmoe
