#include "data/tables/json_records.h"

#include <absl/strings/ascii.h>

#include <cstring>
#include <utility>

#include "data/tables/values.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

enum class Surrogate { kNone, kHigh, kLow };

constexpr size_t kEscapeSize = std::string_view("\\ud83d").size();

Surrogate SurrogateAt(std::string_view text) {
  if (text.size() < kEscapeSize || text[0] != '\\' || text[1] != 'u') return Surrogate::kNone;
  const char second = absl::ascii_tolower(text[3]);
  if (absl::ascii_tolower(text[2]) != 'd' || second < '8') return Surrogate::kNone;
  return second < 'c' ? Surrogate::kHigh : Surrogate::kLow;
}

std::string AsStandardJson(const std::string& text) {
  std::string standard;
  size_t copied = 0;
  const auto replace = [&](size_t at, size_t size, const char* with) {
    standard.append(text, copied, at - copied).append(with);
    return copied = at + size;
  };
  bool in_string = false;
  for (size_t at = 0; at < text.size();) {
    at += std::strcspn(text.c_str() + at, in_string ? "\"\\" : "\"NI");
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with('"')) {
      in_string = !in_string;
      ++at;
    } else if (const Surrogate half = SurrogateAt(rest); half != Surrogate::kNone) {
      const bool is_pair =
          half == Surrogate::kHigh && SurrogateAt(rest.substr(kEscapeSize)) == Surrogate::kLow;
      at = is_pair ? at + 2 * kEscapeSize : replace(at, kEscapeSize, "\\ufffd");
    } else if (rest.starts_with("NaN") || rest.starts_with("Infinity")) {
      const size_t sign = at > copied && text[at - 1] == '-' ? 1 : 0;
      at = replace(at - sign, sign + std::strlen(rest[0] == 'N' ? "NaN" : "Infinity"), "null");
    } else {
      at += in_string ? 2 : 1;
    }
  }
  return standard.append(text, copied);
}

}  // namespace

bool JsonSplitter::HasMore() {
  if (offset_ < block_.size()) return true;
  block_ = file_.ReadBlock();
  offset_ = 0;
  return !block_.empty();
}

std::optional<RawRecord> JsonSplitter::Next() {
  using enum Place;
  for (; HasMore(); ++offset_) {
    const char byte = block_[offset_];
    if (byte == '{' && place_ != kAfterItem) {
      if (place_ != kOutsideArray) place_ = kAfterItem;
      return TakeObject();
    }
    if (byte == '[' && place_ == kOutsideArray) {
      place_ = kArrayStart;
    } else if (byte == ',' && place_ == kAfterItem) {
      place_ = kAfterComma;
    } else if (byte == ']' && (place_ == kAfterItem || place_ == kArrayStart)) {
      place_ = kOutsideArray;
    } else if (byte == '\n') {
      ++line_;
    } else if (!absl::ascii_isspace(byte)) {
      Reject("{}:{}: expected {}, found {}", file_.path().string(), line_,
             place_ == kAfterItem ? "a comma or the end of the array" : "a JSON object",
             Shown(block_.substr(offset_, block_.find('\n', offset_) - offset_)));
    }
  }
  if (place_ == kOutsideArray) return std::nullopt;
  Reject("{}:{}: the file is truncated, as its array is never closed", file_.path().string(),
         line_);
}

// A line that ends within a string ends the object too, and the parser then says what is wrong.
RawRecord JsonSplitter::TakeObject() {
  RawRecord record{.line = line_};
  int depth = 0;
  bool in_string = false, is_escaped = false, is_whole = false;
  while (!is_whole && HasMore()) {
    const size_t start = offset_;
    while (!is_whole && offset_ < block_.size()) {
      if (in_string && !is_escaped) offset_ += std::strcspn(block_.c_str() + offset_, "\"\\\n");
      if (offset_ == block_.size()) break;
      const char byte = block_[offset_++];
      if (byte == '\n') ++line_;
      if (std::exchange(is_escaped, false)) continue;
      is_escaped = in_string && byte == '\\';
      if (byte == '"') in_string = !in_string;
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      if (depth > kDeepestJson) {
        Reject("{}:{}: nested deeper than {} levels", file_.path().string(), record.line,
               kDeepestJson);
      }
      is_whole = depth == 0 || (in_string && byte == '\n');
    }
    record.text.append(block_, start, offset_ - start);
    if (record.text.size() > kMostRecordBytes) {
      Reject("{}:{}: the object that starts here is not closed within {}", file_.path().string(),
             record.line, HumanBytes(kMostRecordBytes));
    }
  }
  return record;
}

nlohmann::json ParseRecord(const RawRecord& record, const Path& file) {
  const std::string text = AsStandardJson(record.text);
  try {
    return nlohmann::json::parse(std::string_view(text));
  } catch (const nlohmann::json::exception& error) {
    // The parser counts lines from the object's start, and may quote all of it.
    std::string_view reason = error.what();
    if (const size_t line = reason.find("line "); line != std::string_view::npos) {
      reason.remove_prefix(line);
    }
    Reject("{}:{}: the object that starts here is not JSON, at its {}", file.string(), record.line,
           reason.substr(0, reason.find("; last read")));
  }
}

}  // namespace starmoe
