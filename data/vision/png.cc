#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <png.h>

#include <charconv>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

[[noreturn]] void OnError(png_structp png, const char* reason) {
  RejectDamagedImage(*static_cast<const Path*>(png_get_error_ptr(png)), reason);
}

// libpng only warns of a wrong checksum of the pixels. Its other warnings concern chunks that hold
// none, such as colour profiles, or bytes after the last.
void OnPngWarning(png_structp png, const char* reason) {
  if (absl::StartsWith(reason, "IDAT") &&
      (absl::StrContains(reason, "data check") || absl::StrContains(reason, "ADLER32"))) {
    OnError(png, reason);
  }
}

void TakeBytes(png_structp png, png_bytep out, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it ends early");
  std::memcpy(out, rest.data(), count);
  rest.remove_prefix(count);
}

struct Decoder {
  explicit Decoder(const Path& file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, const_cast<Path*>(&file), OnError,
                                   OnPngWarning)),
        info(png_create_info_struct(png)) {
    STARMOE_CHECK(info != nullptr);
  }
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  png_structp png;
  png_infop info;
};

// ImageMagick keeps EXIF as text: an empty line, a name, a length, and then lines of hexadecimal.
std::string RawProfile(std::string_view text) {
  const std::vector<std::string> parts =
      absl::StrSplit(std::string(text), absl::MaxSplits('\n', 3));
  std::string bytes, digits = parts.back();
  std::erase(digits, '\n');
  for (size_t at = 0; at + 1 < digits.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&digits[at], &digits[at + 2], byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

int PngOrientation(png_structp png, png_infop info) {
  std::string exif;
  std::string_view xmp;
  png_textp texts = nullptr;
  const int count = png_get_text(png, info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count)) {
    const std::string_view key = text.key;
    if (key == "Raw profile type exif") exif = RawProfile(text.text);
    if (key == "XML:com.adobe.xmp") xmp = text.text;
  }
  png_uint_32 size = 0;
  png_bytep chunk = nullptr;
  if (png_get_eXIf_1(png, info, &size, &chunk) != 0) exif.assign(chunk, chunk + size);
  return OrientationIn(exif, xmp);
}

}  // namespace

// libpng's one-call reader would apply gamma and blend alpha, and Pillow does neither.
Image DecodePng(std::string_view bytes, const Path& file) {
  const Decoder decoder(file);
  const auto& [png, info] = decoder;
  png_set_read_fn(png, &bytes, TakeBytes);
  png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
  png_read_info(png, info);
  Image image =
      AllocateImage(png_get_image_width(png, info), png_get_image_height(png, info), file);

  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  STARMOE_CHECK(static_cast<int64_t>(png_get_rowbytes(png, info)) == image.width * 3);
  std::vector<png_bytep> rows(image.height);
  for (int64_t y = 0; y < image.height; ++y) rows[y] = &image.rgb[y * image.width * 3];
  png_read_image(png, rows.data());
  png_read_end(png, info);
  return Upright(std::move(image), PngOrientation(png, info));
}

}  // namespace starmoe
