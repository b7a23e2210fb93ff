#include <absl/strings/ascii.h>
#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

std::optional<int> ExifOrientation(std::string_view exif) {
  // libexif wants the prefix that JPEG has, and that PNG and WebP usually lack.
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  if (exif.empty()) return std::nullopt;
  const std::string block = std::string(kPrefix).append(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  STARMOE_CHECK(data != nullptr);
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr || entry->components == 0) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT) return exif_get_short(entry->data, order);
  return entry->format == EXIF_FORMAT_LONG ? exif_get_slong(entry->data, order) : 1;
}

int XmpOrientation(std::string_view xmp) {
  for (const std::string_view opening : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(opening);
    if (at == std::string_view::npos) continue;
    const std::string_view value = xmp.substr(at + opening.size());
    if (!value.empty() && absl::ascii_isdigit(value[0])) return value[0] - '0';
  }
  return 1;
}

}  // namespace

int OrientationIn(std::string_view exif, std::string_view xmp) {
  return ExifOrientation(exif).value_or(XmpOrientation(xmp));
}

Image Upright(Image stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposes = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image{transposes ? stored.height : stored.width, transposes ? stored.width : stored.height,
              std::vector<uint8_t>(stored.rgb.size())};
  for (int64_t row = 0; row < stored.height; ++row) {
    const int64_t y = from_bottom ? stored.height - 1 - row : row;
    for (int64_t column = 0; column < stored.width; ++column) {
      const int64_t x = from_right ? stored.width - 1 - column : column;
      std::copy_n(&stored.rgb[(row * stored.width + column) * 3], 3,
                  &image.rgb[(transposes ? x * image.width + y : y * image.width + x) * 3]);
    }
  }
  return image;
}

}  // namespace starmoe
