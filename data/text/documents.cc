#include "data/text/documents.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "data/core/file_system.h"
#include "data/tables/delimited_file.h"
#include "data/tables/file_format.h"
#include "data/tables/records.h"
#include "engine/base/error.h"
#include "engine/base/jobs.h"

namespace starmoe {

struct DocumentReader::Chunk {
  size_t file;
  std::vector<Fragment> fragments;
  int64_t skipped_rows = 0;

  void AddRow(std::optional<std::string> text) {
    if (text) fragments.push_back({std::move(*text), file, true});
    skipped_rows += text ? 0 : 1;
  }
};

class DocumentReader::FileReader {
 public:
  virtual ~FileReader() = default;

  // Fills an empty chunk, perhaps on another thread, and sets `ended` with the last.
  virtual std::future<Chunk> Read(Chunk chunk) = 0;
  virtual int64_t stored_bytes_read() const = 0;

  bool ended = false;
};

namespace {

using Chunk = DocumentReader::Chunk;

constexpr size_t kChunkBytes = 256 << 10;

std::future<Chunk> Finished(Chunk chunk) {
  std::promise<Chunk> promise;
  promise.set_value(std::move(chunk));
  return promise.get_future();
}

[[noreturn]] void RejectFields(const std::string& location, const std::string& field,
                               const RowValues& names) {
  Reject(
      "{}: there is no '{}' field; the fields are {}, and data.text_field or --text-field chooses "
      "one. To read a file as prose, write text: before its name",
      location, field, ListedColumns(names));
}

RowValues FieldsOf(const nlohmann::json& record) {
  RowValues names;
  for (const auto& item : record.items()) names.push_back(item.key());
  return names;
}

// The field's value, or null if the record lacks it.
nlohmann::json* FindField(nlohmann::json& record, const std::string& field) {
  if (const auto exact = record.find(field); exact != record.end()) return &*exact;
  const RowValues names = FieldsOf(record);
  const std::vector<size_t> columns = ColumnsNamed(names, field);
  return columns.size() == 1 ? &record[names[columns[0]]] : nullptr;
}

template <typename Locate>
std::optional<std::string> TakeText(nlohmann::json* value, const std::string& field, Locate where) {
  if (value == nullptr || value->is_null()) return std::nullopt;
  if (value->is_string()) return std::move(value->get_ref<std::string&>());
  Reject("{}: '{}' must be a string, found {}", where(), field, value->type_name());
}

class ProseReader final : public DocumentReader::FileReader {
 public:
  ProseReader(const Path& file, const TextOptions& options) : text_(file, options.encoding) {}

  std::future<Chunk> Read(Chunk chunk) override {
    std::string block = text_.ReadBlock();
    ended = block.empty();
    chunk.fragments.push_back({std::move(block), chunk.file, ended});
    return Finished(std::move(chunk));
  }

  int64_t stored_bytes_read() const override { return text_.stored_bytes_read(); }

 private:
  TextFile text_;
};

class JsonReader final : public DocumentReader::FileReader {
 public:
  JsonReader(const Path& file, const TextOptions& options)
      : file_(file), field_(options.field), splitter_(file, options.encoding) {}

  std::future<Chunk> Read(Chunk chunk) override {
    std::vector<RawRecord> records;
    for (size_t bytes = 0; bytes < kChunkBytes && !ended;) {
      std::optional<RawRecord> record = splitter_.Next();
      ended = !record;
      if (record) bytes += records.emplace_back(std::move(*record)).text.size();
    }
    return std::async(std::launch::async, Parse, std::move(records), file_, field_,
                      std::exchange(at_start_, false), std::move(chunk));
  }

  int64_t stored_bytes_read() const override { return splitter_.stored_bytes_read(); }

 private:
  // Some rows may lack the field. If all of a file's first rows do, its name is wrong.
  static Chunk Parse(const std::vector<RawRecord>& records, const Path& file,
                     const std::string& field, bool needs_field, Chunk chunk) {
    for (const RawRecord& raw : records) {
      const auto location = [&] { return fmt::format("{}:{}", file.string(), raw.line); };
      nlohmann::json record = ParseRecord(raw, file);
      nlohmann::json* value = FindField(record, field);
      if (value != nullptr) needs_field = false;
      if (needs_field && &raw == &records.back()) RejectFields(location(), field, FieldsOf(record));
      chunk.AddRow(TakeText(value, field, location));
    }
    return chunk;
  }

  Path file_;
  std::string field_;
  JsonSplitter splitter_;
  bool at_start_ = true;
};

// The base of the readers whose rows are parsed as they are read.
class RowReader : public DocumentReader::FileReader {
 public:
  std::future<Chunk> Read(Chunk chunk) final {
    for (size_t bytes = 0; bytes < kChunkBytes;) {
      std::optional<std::string> text = NextText();
      if (ended) break;
      bytes += sizeof(Fragment) + (text ? text->size() : 0);
      chunk.AddRow(std::move(text));
    }
    return Finished(std::move(chunk));
  }

 private:
  virtual std::optional<std::string> NextText() = 0;
};

class ParquetReader final : public RowReader {
 public:
  ParquetReader(const Path& file, const TextOptions& options)
      : field_(options.field), rows_(file, {field_}) {}

  int64_t stored_bytes_read() const override { return rows_.stored_bytes_read(); }

 private:
  std::optional<std::string> NextText() override {
    std::optional<nlohmann::json> row = rows_.Next();
    ended = !row;
    if (!row) return std::nullopt;
    nlohmann::json* value = FindField(*row, field_);
    if (value == nullptr) RejectFields(rows_.Location(), field_, FieldsOf(*row));
    return TakeText(value, field_, [&] { return rows_.Location(); });
  }

  std::string field_;
  RecordReader rows_;
};

class DelimitedReader final : public RowReader {
 public:
  DelimitedReader(const Path& file, const TextOptions& options)
      : table_(file, options.encoding, [&](const RowValues& names) {
          // A title may happen to be the column's name, so a header of several columns beats it. A
          // sentence with that word between two commas does not.
          const std::vector<size_t> columns = ColumnsNamed(names, options.field);
          if (columns.empty()) return 0;
          return names.size() > 1 && names[columns[0]].size() == options.field.size() ? 2 : 1;
        }) {
    if (table_.names().empty()) return;
    const std::optional<size_t> column =
        FindColumn(table_.names(), options.field, table_.Location());
    if (!column) RejectFields(table_.Location(), options.field, table_.names());
    column_ = *column;
  }

  int64_t stored_bytes_read() const override { return table_.stored_bytes_read(); }

 private:
  std::optional<std::string> NextText() override {
    std::optional<RowValues> values = table_.Next();
    ended = !values;
    // An empty value is how a table writes null. Joined files repeat their header.
    if (!values || (*values)[column_].empty() || *values == table_.names()) return std::nullopt;
    return std::move((*values)[column_]);
  }

  DelimitedFile table_;
  size_t column_ = 0;
};

std::unique_ptr<DocumentReader::FileReader> OpenReader(const Input& input,
                                                       const TextOptions& options) {
  switch (input.Format(options)) {
    case FileFormat::kParquet:
      return std::make_unique<ParquetReader>(input.path, options);
    case FileFormat::kJson:
      return std::make_unique<JsonReader>(input.path, options);
    case FileFormat::kDelimited:
      return std::make_unique<DelimitedReader>(input.path, options);
    case FileFormat::kProse:
      break;
  }
  return std::make_unique<ProseReader>(input.path, options);
}

}  // namespace

DocumentReader::DocumentReader(std::vector<Input> files, TextOptions options)
    : files_(std::move(files)), options_(std::move(options)), skipped_rows_(files_.size()) {
  for (const Input& file : files_) total_bytes_ += StampOf(file.path).bytes;
}

DocumentReader::~DocumentReader() = default;

std::optional<Fragment> DocumentReader::Next() {
  while (taken_ == ready_.size()) {
    while (index_ < files_.size() && std::ssize(ahead_) <= ThreadCount()) {
      if (!reader_) reader_ = OpenReader(files_[index_], options_);
      ahead_.push_back(reader_->Read({index_}));
      if (!reader_->ended) continue;
      reader_.reset();
      finished_bytes_ += StampOf(files_[index_++].path).bytes;
    }
    if (ahead_.empty()) return std::nullopt;
    std::future<Chunk> oldest = std::move(ahead_.front());
    ahead_.pop_front();
    Chunk chunk = oldest.get();
    skipped_rows_[chunk.file] += chunk.skipped_rows;
    ready_ = std::move(chunk.fragments);
    taken_ = 0;
  }
  return std::move(ready_[taken_++]);
}

double DocumentReader::Progress() const {
  const int64_t read = finished_bytes_ + (reader_ ? reader_->stored_bytes_read() : 0);
  return static_cast<double>(read) / static_cast<double>(std::max<int64_t>(total_bytes_, 1));
}

}  // namespace starmoe
