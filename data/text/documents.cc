#include "data/text/documents.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "data/core/file_system.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

constexpr const char* kTextField = "text";

std::string ParseDocument(const std::string& line, const TextFile& file) {
  nlohmann::json row;
  try {
    row = nlohmann::json::parse(line);
  } catch (const nlohmann::json::exception& error) {
    // The parser counts lines of its own and may quote all of this one.
    std::string_view reason = error.what();
    if (const size_t column = reason.find("column"); column != std::string_view::npos) {
      reason.remove_prefix(column);
    }
    Reject("{}: expected one JSON object a line: {}", file.Location(),
           reason.substr(0, reason.find("; last read")));
  }
  if (!row.is_object()) {
    Reject("{}: expected one JSON object a line, found {}", file.Location(), row.type_name());
  }
  const auto text = row.find(kTextField);
  if (text == row.end()) {
    std::vector<std::string> fields;
    for (const auto& field : row.items()) fields.push_back(field.key());
    Reject("{}: there is no '{}' field; the fields are [{}]", file.Location(), kTextField,
           fmt::join(fields, ", "));
  }
  if (!text->is_string()) {
    Reject("{}: '{}' must be a string, found {}", file.Location(), kTextField, text->type_name());
  }
  return std::move(text->get_ref<std::string&>());
}

}  // namespace

bool IsJsonLines(const Path& file) {
  const std::string extension = ContentExtension(file);
  return extension == ".jsonl" || extension == ".json";
}

DocumentReader::DocumentReader(std::vector<Path> files) : files_(std::move(files)) {
  for (const Path& file : files_) total_bytes_ += StampOf(file).bytes;
}

std::optional<Fragment> DocumentReader::Next() {
  while (index_ < files_.size()) {
    if (!file_) {
      file_.emplace(files_[index_]);
      json_lines_ = IsJsonLines(files_[index_]);
    }
    if (auto fragment = json_lines_ ? NextLine(*file_) : NextBlock(*file_)) return fragment;
    finished_bytes_ += file_->stored_bytes_read();
    file_.reset();
    const size_t finished = index_++;
    if (!json_lines_) return Fragment{"", finished, true};
  }
  return std::nullopt;
}

std::optional<Fragment> DocumentReader::NextLine(TextFile& file) const {
  for (std::string line; file.ReadLine(line);) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    return Fragment{ParseDocument(line, file), index_, true};
  }
  return std::nullopt;
}

std::optional<Fragment> DocumentReader::NextBlock(TextFile& file) const {
  std::string block = file.ReadBlock();
  if (block.empty()) return std::nullopt;
  return Fragment{std::move(block), index_, false};
}

double DocumentReader::Progress() const {
  const int64_t read = finished_bytes_ + (file_ ? file_->stored_bytes_read() : 0);
  return static_cast<double>(read) / static_cast<double>(std::max<int64_t>(total_bytes_, 1));
}

}  // namespace starmoe
