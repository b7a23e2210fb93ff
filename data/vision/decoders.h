#pragma once

#include <cstdint>
#include <string_view>

#include "data/vision/image.h"

namespace starmoe {

// `bytes` are the content of `file`, which is only named in errors. The image comes back upright.
// An animation or a file of several pages gives its first image.
Image DecodeBmp(std::string_view bytes, const Path& file);
Image DecodeGif(std::string_view bytes, const Path& file);
Image DecodeJpeg(std::string_view bytes, const Path& file);
Image DecodePng(std::string_view bytes, const Path& file);
Image DecodeTiff(std::string_view bytes, const Path& file);
Image DecodeWebp(std::string_view bytes, const Path& file);

// Makes a black image of the dimensions in a header. Rejects absurd ones before they take memory.
Image AllocateImage(int64_t width, int64_t height, const Path& file);

// libjpeg and libpng want their error handler never to return, so it throws this through them.
[[noreturn]] void RejectDamagedImage(const Path& file, std::string_view reason);

}  // namespace starmoe
