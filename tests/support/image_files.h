#pragma once

#include <cstdint>
#include <string>

#include "data/vision/image.h"

namespace starmoe {

Image NoiseImage(int64_t width, int64_t height, uint64_t seed = 0);

// These give a file's content.
std::string EncodePng(const Image& image);

enum class JpegKind { kColour, kProgressive, kGrey, kCmyk, kYcck };
std::string EncodeJpeg(const Image& image, JpegKind kind = JpegKind::kColour);

}  // namespace starmoe
