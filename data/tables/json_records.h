#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/core/text_file.h"

namespace starmoe {

// The text of one JSON object, and the line on which it starts.
struct RawRecord {
  std::string text;
  int64_t line;
};

// Cuts a file into its objects without parsing them, so that other threads can. The objects follow
// one another, as in JSON lines, or are the items of an array; either may be indented.
class JsonSplitter {
 public:
  JsonSplitter(const Path& file, const std::string& encoding) : file_(file, encoding) {}

  std::optional<RawRecord> Next();

  int64_t stored_bytes_read() const { return file_.stored_bytes_read(); }

 private:
  enum class Place { kOutsideArray, kArrayStart, kAfterItem, kAfterComma };

  bool HasMore();  // Reads the next block if this one is used up.
  RawRecord TakeObject();

  TextFile file_;
  std::string block_;
  size_t offset_ = 0;
  int64_t line_ = 1;
  Place place_ = Place::kOutsideArray;
};

// Parses a record, and also what Python's json writes beyond the standard: NaN and the infinities
// become null, and half of a surrogate pair becomes U+FFFD.
nlohmann::json ParseRecord(const RawRecord& record, const Path& file);

}  // namespace starmoe
