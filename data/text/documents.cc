#include "data/text/documents.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/records.h"
#include "engine/base/error.h"
#include "engine/base/tasks.h"

namespace starmoe {
namespace {

constexpr size_t kChunkBytes = 256 << 10;

template <typename Locate>
std::string TakeText(nlohmann::json& record, const std::string& field, Locate location) {
  const auto text = record.find(field);
  if (text == record.end()) {
    std::vector<std::string> fields;
    for (const auto& item : record.items()) fields.push_back(item.key());
    Reject(
        "{}: there is no '{}' field; the fields are [{}], and data.text_field or --text-field "
        "chooses one",
        location(), field, fmt::join(fields, ", "));
  }
  if (!text->is_string()) {
    Reject("{}: '{}' must be a string, found {}", location(), field, text->type_name());
  }
  return std::move(text->template get_ref<std::string&>());
}

// `number` is that of the first line.
std::vector<Fragment> ParseLines(const std::string& lines, int64_t number, const Path& file,
                                 size_t index, const std::string& field) {
  std::vector<Fragment> documents;
  const auto location = [&] { return fmt::format("{}:{}", file.string(), number); };
  for (const auto line : absl::StrSplit(lines, '\n')) {
    if (auto record = ParseRecord({line.data(), line.size()}, file, number)) {
      documents.push_back({TakeText(*record, field, location), index, true});
    }
    ++number;
  }
  return documents;
}

std::future<std::vector<Fragment>> Finished(std::vector<Fragment> fragments) {
  std::promise<std::vector<Fragment>> promise;
  promise.set_value(std::move(fragments));
  return promise.get_future();
}

}  // namespace

DocumentReader::DocumentReader(std::vector<Path> files, std::string text_field)
    : files_(std::move(files)), text_field_(std::move(text_field)) {
  for (const Path& file : files_) total_bytes_ += StampOf(file).bytes;
}

DocumentReader::~DocumentReader() = default;

std::optional<Fragment> DocumentReader::Next() {
  while (taken_ == ready_.size()) {
    while (index_ < files_.size() && std::ssize(ahead_) <= ThreadCount()) {
      ahead_.push_back(ReadChunk());
    }
    if (ahead_.empty()) return std::nullopt;
    Chunk oldest = std::move(ahead_.front());
    ahead_.pop_front();
    ready_ = oldest.get();
    taken_ = 0;
  }
  return std::move(ready_[taken_++]);
}

DocumentReader::Chunk DocumentReader::ReadChunk() {
  const Path& file = files_[index_];
  if (IsParquet(file)) {
    if (!rows_) rows_ = std::make_unique<RecordReader>(file, std::vector{text_field_});
    return ReadRows(*rows_);
  }
  if (!text_) text_ = std::make_unique<TextFile>(file);
  return HoldsRecords(file) ? ReadLines(*text_) : ReadPlainText(*text_);
}

DocumentReader::Chunk DocumentReader::ReadLines(TextFile& file) {
  const int64_t first = file.lines_read() + 1;
  std::string lines;
  lines.reserve(2 * kChunkBytes);
  for (std::string line; lines.size() < kChunkBytes && file.ReadLine(line);) {
    lines.append(line).push_back('\n');
  }
  const bool ended = lines.size() < kChunkBytes;
  Chunk chunk = std::async(std::launch::async, ParseLines, std::move(lines), first, files_[index_],
                           index_, text_field_);
  if (ended) CloseFile();
  return chunk;
}

DocumentReader::Chunk DocumentReader::ReadRows(RecordReader& file) {
  std::vector<Fragment> documents;
  for (size_t bytes = 0; bytes < kChunkBytes;) {
    std::optional<nlohmann::json> row = file.Next();
    if (!row) {
      CloseFile();
      break;
    }
    std::string text = TakeText(*row, text_field_, [&] { return file.Location(); });
    bytes += sizeof(Fragment) + text.size();
    documents.push_back({std::move(text), index_, true});
  }
  return Finished(std::move(documents));
}

DocumentReader::Chunk DocumentReader::ReadPlainText(TextFile& file) {
  std::vector<Fragment> block;
  block.push_back({file.ReadBlock(), index_, false});
  if (block[0].text.empty()) {
    block[0].ends_document = true;
    CloseFile();
  }
  return Finished(std::move(block));
}

void DocumentReader::CloseFile() {
  finished_bytes_ += StampOf(files_[index_++]).bytes;
  text_.reset();
  rows_.reset();
}

double DocumentReader::Progress() const {
  const int64_t read = finished_bytes_ + (text_ ? text_->stored_bytes_read() : 0) +
                       (rows_ ? rows_->stored_bytes_read() : 0);
  return static_cast<double>(read) / static_cast<double>(std::max<int64_t>(total_bytes_, 1));
}

}  // namespace starmoe
