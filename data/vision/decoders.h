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

// EXIF's number for how an image is stored: 1 is upright. As in Pillow, the XMP packet counts only
// if the EXIF block does not say. Either may be empty.
int OrientationIn(std::string_view exif, std::string_view xmp);

// Turns and mirrors as Pillow's exif_transpose does. A number outside 2 to 8 changes nothing.
Image Upright(Image stored, int orientation);

}  // namespace starmoe
