#include "data/vision/image.h"

#include <string>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {

Image AllocateImage(int64_t width, int64_t height, const Path& file) {
  constexpr int64_t kMaxPixels = 178'956'970;  // Pillow's limit, about 512 MiB as RGB.
  if (width * height > kMaxPixels) {
    Reject("{} claims {} x {} pixels, and the limit is {} in all", file.string(), width, height,
           kMaxPixels);
  }
  return {width, height, std::vector<uint8_t>(width * height * 3)};
}

void RejectDamagedImage(const Path& file, std::string_view reason) {
  Reject("{} is truncated or damaged: {}", file.string(), reason);
}

Image ReadImage(const Path& file) {
  const std::string bytes = ReadFileUpTo(1024, file, "an image");
  if (bytes.starts_with("\xff\xd8\xff")) return DecodeJpeg(bytes, file);
  if (bytes.starts_with("\x89PNG")) return DecodePng(bytes, file);
  Reject("{} is {}", file.string(), bytes.empty() ? "empty" : "neither a JPEG nor a PNG image");
}

}  // namespace starmoe
