#include "tests/support/image_files.h"

#include <cstdio>
// jpeglib.h uses FILE without declaring it.
#include <jpeglib.h>
#include <png.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/random.h"

namespace starmoe {
namespace {

// Inverted, as Adobe's files have them, and with as much as can be in the black.
std::vector<uint8_t> Inks(const Image& image) {
  std::vector<uint8_t> inks;
  for (size_t i = 0; i < image.rgb.size(); i += 3) {
    const int black = std::max<int>({image.rgb[i], image.rgb[i + 1], image.rgb[i + 2], 1});
    for (int ink = 0; ink < 3; ++ink) inks.push_back(image.rgb[i + ink] * 255 / black);
    inks.push_back(black);
  }
  return inks;
}

}  // namespace

Image NoiseImage(int64_t width, int64_t height, uint64_t seed) {
  const Random random(seed, "image");
  Image image{width, height, std::vector<uint8_t>(width * height * 3)};
  for (size_t i = 0; i < image.rgb.size(); ++i) image.rgb[i] = random.Bits(i);
  return image;
}

std::string EncodePng(const Image& image) {
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<uint32_t>(image.width),
                   .height = static_cast<uint32_t>(image.height),
                   .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string bytes(size, '\0');
  STARMOE_CHECK(
      png_image_write_to_memory(&header, bytes.data(), &size, 0, image.rgb.data(), 0, nullptr));
  return bytes.substr(0, size);
}

std::string EncodeJpeg(const Image& image, JpegKind kind) {
  const bool has_inks = kind == JpegKind::kCmyk || kind == JpegKind::kYcck;
  std::vector<uint8_t> values = has_inks ? Inks(image) : image.rgb;
  jpeg_error_mgr handlers{};
  jpeg_compress_struct encoder{.err = jpeg_std_error(&handlers)};
  jpeg_create_compress(&encoder);
  uint8_t* buffer = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &buffer, &size);
  encoder.image_width = image.width;
  encoder.image_height = image.height;
  encoder.input_components = has_inks ? 4 : 3;
  encoder.in_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, 100, TRUE);
  if (kind == JpegKind::kGrey) jpeg_set_colorspace(&encoder, JCS_GRAYSCALE);
  if (kind == JpegKind::kYcck) jpeg_set_colorspace(&encoder, JCS_YCCK);
  if (kind == JpegKind::kProgressive) jpeg_simple_progression(&encoder);
  jpeg_start_compress(&encoder, TRUE);
  for (int64_t y = 0; y < image.height; ++y) {
    uint8_t* row = &values[y * image.width * encoder.input_components];
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  std::string bytes(buffer, buffer + size);
  std::free(buffer);
  return bytes;
}

}  // namespace starmoe
