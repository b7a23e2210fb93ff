#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/text/inputs.h"

namespace starmoe {

// A document or, as a plain text file may not fit in memory, the next part of one.
struct Fragment {
  std::string text;
  size_t file;  // The index of its file among those being read.
  bool ends_document;
};

// Streams the documents of prose, JSON, CSV, TSV and Parquet files, in order. It reads a little
// ahead, and parses JSON on all cores.
class DocumentReader {
 public:
  explicit DocumentReader(std::vector<Input> files, TextOptions options = {});
  ~DocumentReader();

  std::optional<Fragment> Next();

  // The share of the files' bytes that has been read.
  double Progress() const;

  // Each file's count of the rows so far whose text is null or absent.
  const std::vector<int64_t>& skipped_rows() const { return skipped_rows_; }

  // A stretch of one file, and what reads a file stretch by stretch.
  struct Chunk;
  class FileReader;

 private:
  std::vector<Input> files_;
  TextOptions options_;
  int64_t total_bytes_ = 0;
  int64_t finished_bytes_ = 0;
  std::vector<int64_t> skipped_rows_;

  size_t index_ = 0;
  std::unique_ptr<FileReader> reader_;  // Reads files_[index_]; null until that is opened.

  std::deque<std::future<Chunk>> ahead_;
  std::vector<Fragment> ready_;
  size_t taken_ = 0;
};

}  // namespace starmoe
