#pragma once

#include <cstdint>
#include <string_view>

#include "data/vision/image.h"

namespace starmoe {

// `bytes` are the content of `file`, which is only named in errors.
Image DecodeJpeg(std::string_view bytes, const Path& file);
Image DecodePng(std::string_view bytes, const Path& file);

// For the dimensions in a header. Rejects absurd ones before they take memory.
Image AllocateImage(int64_t width, int64_t height, const Path& file);

// Both libraries want their error handler never to return, so it throws this through them.
[[noreturn]] void RejectDamagedImage(const Path& file, std::string_view reason);

}  // namespace starmoe
