#include "data/core/text_file.h"

#include <absl/strings/match.h>
#include <iconv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// The encoding that a byte-order mark gives, or null.
const char* MarkedEncoding(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return "UTF-16";
  return nullptr;
}

// Every encoding that has no NUL and no escape sequences here reads these bytes as ASCII does.
bool IsPlainAscii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char c) { return IsAscii(c) && c != '\0' && c != '\x1b'; });
}

// Other encodings almost never give a valid character of several bytes, and nothing invalid.
bool IsPlainlyUtf8(std::string_view block) {
  const std::string_view valid = block.substr(0, ValidUtf8Size(block));
  const bool may_be_cut = block.size() == InputFile::kBlockBytes && block.size() - valid.size() < 4;
  return may_be_cut ? !std::ranges::all_of(block, IsAscii)
                    : valid == block && !std::ranges::all_of(valid, IsAscii);
}

// A length of the start of `text` that is ASCII above the carriage return, found 8 bytes at a time.
size_t PlainBytes(std::string_view text) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  if ((text[0] & 0x80) != 0) return 0;
  size_t size = 0;
  for (uint64_t word = 0; size + sizeof word <= text.size(); size += sizeof word) {
    std::memcpy(&word, text.data() + size, sizeof word);
    const uint64_t others = (word | (word - kOnes * ('\r' + 1))) & kOnes * 0x80;
    if (others != 0) return size + std::countr_zero(others) / 8;
  }
  return size;
}

}  // namespace

// Converts a stream of bytes to UTF-8.
class TextFile::Transcoder {
 public:
  explicit Transcoder(const std::string& encoding)
      : encoding_(encoding), state_(iconv_open("UTF-8", encoding.c_str())) {
    if (reinterpret_cast<intptr_t>(state_) != -1) return;
    Reject("there is no encoding '{}'; `iconv -l` lists them, such as cp1252, latin1 and shift_jis",
           encoding);
  }
  ~Transcoder() { iconv_close(state_); }
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  // Appends to `text`, and holds back a character that the next bytes will finish. No bytes mean
  // the end. Returns false, having stopped there, at bytes that are not in the encoding.
  bool Convert(std::string_view bytes, std::string& text) {
    constexpr size_t kMostGrowth = 12;  // In TSCII, one byte can stand for four characters.
    unconverted_ += bytes;
    char* in = unconverted_.data();
    size_t in_left = unconverted_.size(), out_left = kMostGrowth * (in_left + 1);
    text.resize(text.size() + out_left);
    char* out = text.data() + text.size() - out_left;
    const bool stopped = iconv(state_, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
    const bool is_sound = !stopped || (errno == EINVAL && !bytes.empty());
    if (bytes.empty()) iconv(state_, nullptr, nullptr, &out, &out_left);  // It may hold a letter.
    text.resize(text.size() - out_left);
    unconverted_.erase(0, unconverted_.size() - in_left);
    return is_sound;
  }

  const std::string& encoding() const { return encoding_; }

 private:
  std::string encoding_;
  iconv_t state_;
  std::string unconverted_;
};

TextFile::TextFile(const Path& path, std::string encoding)
    : file_(path), encoding_(std::move(encoding)) {}

TextFile::~TextFile() = default;

// One key covers all of a run's files, so it must not garble those that are in UTF-8.
void TextFile::SettleEncoding(std::string_view block) {
  const char* marked = at_start_ ? MarkedEncoding(block) : nullptr;
  const bool is_named = !encoding_.empty() && !absl::EqualsIgnoreCase(encoding_, "utf-8");
  if (is_named && IsPlainAscii(block)) return;
  is_encoding_settled_ = true;
  if (marked != nullptr) {
    transcoder_ = std::make_unique<Transcoder>(marked);
  } else if (is_named && !IsPlainlyUtf8(block)) {
    transcoder_ = std::make_unique<Transcoder>(encoding_);
  }
}

std::string TextFile::ReadBlock() {
  while (true) {
    const std::string_view bytes = file_.Read();
    if (!is_encoding_settled_) SettleEncoding(bytes);
    if (!transcoder_) undecoded_ += bytes;
    const bool is_sound = !transcoder_ || transcoder_->Convert(bytes, undecoded_);
    std::string text = Decode(bytes.empty() || !is_sound);
    if (!is_sound) RejectBytes("bytes that stand for no character");
    if (!text.empty() || bytes.empty()) return text;
  }
}

std::string TextFile::Decode(bool at_end) {
  const size_t held_back = at_end ? 0 : 3;
  std::string_view rest = undecoded_;
  if (at_start_ && rest.size() > held_back) {
    if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
    at_start_ = false;
  }
  std::string text;
  text.reserve(rest.size());
  const char* uncopied = rest.data();
  while (rest.size() > held_back) {
    if (const size_t plain = PlainBytes(rest.substr(0, rest.size() - held_back))) {
      rest.remove_prefix(plain);
      continue;
    }
    if (rest.starts_with("\r\n")) {
      text.append(uncopied, rest.data() - uncopied);
      rest.remove_prefix(1);
      uncopied = rest.data();
    }
    const size_t size = CharacterSize(rest);
    if (rest[0] == '\0') RejectBytes("a NUL byte");
    if (size == 0) RejectBytes(fmt::format("the byte {:#x}", static_cast<unsigned char>(rest[0])));
    if (rest[0] == '\n') ++newlines_decoded_;
    rest.remove_prefix(size);
  }
  text.append(uncopied, rest.data() - uncopied);
  undecoded_.erase(0, undecoded_.size() - rest.size());
  return text;
}

void TextFile::RejectBytes(std::string_view problem) const {
  Reject("{}:{}: not {} text: found {}; {}", path().string(), newlines_decoded_ + 1,
         transcoder_ ? transcoder_->encoding() : "UTF-8", problem,
         encoding_.empty() ? "save the file as UTF-8"
                           : "if it is text, name its encoding with data.encoding or --encoding, "
                             "such as cp1252 for a CSV from Excel in western Europe or America");
}

bool TextFile::ReadLine(std::string& line) {
  line.clear();
  ++lines_read_;
  while (true) {
    const size_t end = std::min(block_.find('\n', block_offset_), block_.size());
    line.append(block_, block_offset_, end - block_offset_);
    if (line.size() > kMostRecordBytes) {
      Reject("{}: the line is longer than {}", Location(), HumanBytes(kMostRecordBytes));
    }
    if (end < block_.size()) {
      block_offset_ = end + 1;
      return true;
    }
    block_ = ReadBlock();
    block_offset_ = 0;
    if (block_.empty()) return !line.empty();
  }
}

std::string TextFile::Location() const {
  return fmt::format("{}:{}", file_.path().string(), lines_read_);
}

}  // namespace starmoe
