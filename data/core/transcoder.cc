#include "data/core/transcoder.h"

#include <cerrno>
#include <cstdint>

#include "engine/base/error.h"

namespace starmoe {

Transcoder::Transcoder(const std::string& encoding)
    : encoding_(encoding), state_(iconv_open("UTF-8", encoding.c_str())) {
  if (reinterpret_cast<intptr_t>(state_) != -1) return;
  Reject("there is no encoding '{}'; `iconv -l` lists them, such as cp1252, latin1 and shift_jis",
         encoding);
}

Transcoder::~Transcoder() { iconv_close(state_); }

bool Transcoder::Convert(std::string_view bytes, std::string& text) {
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

}  // namespace starmoe
