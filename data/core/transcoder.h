#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace starmoe {

// Converts a stream of bytes to UTF-8.
class Transcoder {
 public:
  // Rejects an encoding that iconv does not know.
  explicit Transcoder(const std::string& encoding);
  ~Transcoder();
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  // Appends to `text`, and holds back a character that the next bytes will finish. No bytes mean
  // the end. Returns false, having stopped there, at bytes that are not in the encoding.
  bool Convert(std::string_view bytes, std::string& text);

  const std::string& encoding() const { return encoding_; }

 private:
  std::string encoding_;
  iconv_t state_;
  std::string unconverted_;
};

}  // namespace starmoe
