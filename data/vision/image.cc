#include "data/vision/image.h"

#include <string>

#include "data/vision/decoders.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

namespace starmoe {

Image AllocateImage(int64_t width, int64_t height, const Path& file) {
  constexpr int64_t kMaxPixels = 178'956'970;  // Pillow's limit, about 512 MiB as RGB.
  if (width <= 0 || height <= 0) RejectDamagedImage(file, "it claims to have no pixels");
  if (width > kMaxPixels / height) {
    Reject("{} claims {} x {} pixels, and the limit is {} in all", file.string(), width, height,
           kMaxPixels);
  }
  return {width, height, std::vector<uint8_t>(width * height * 3)};
}

void RejectDamagedImage(const Path& file, std::string_view reason) {
  Reject("{} is truncated or damaged: {}", file.string(), reason);
}

Image ReadImage(const Path& file) {
  using std::string_view_literals::operator""sv;
  const std::string bytes = ReadFileUpTo(1024, file, "an image");
  if (bytes.starts_with("\xff\xd8\xff")) return DecodeJpeg(bytes, file);
  if (bytes.starts_with("\x89PNG")) return DecodePng(bytes, file);
  if (bytes.starts_with("BM")) return DecodeBmp(bytes, file);
  if (bytes.starts_with("GIF8")) return DecodeGif(bytes, file);
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") {
    return DecodeWebp(bytes, file);
  }
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(start)) return DecodeTiff(bytes, file);
  }
  RejectLfsPointer(file, bytes);
  Reject("{} is {}", file.string(),
         bytes.empty() ? "empty" : "neither a JPEG, PNG, WebP, GIF, BMP nor TIFF image");
}

}  // namespace starmoe
