#include <png.h>

#include <cstring>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

[[noreturn]] void OnError(png_structp png, const char* reason) {
  RejectDamagedImage(*static_cast<const Path*>(png_get_error_ptr(png)), reason);
}

// These concern chunks that hold no pixels, such as colour profiles.
void IgnoreWarning(png_structp /*png*/, const char* /*reason*/) {}

void TakeBytes(png_structp png, png_bytep out, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it ends early");
  std::memcpy(out, rest.data(), count);
  rest.remove_prefix(count);
}

struct Decoder {
  explicit Decoder(const Path& file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, const_cast<Path*>(&file), OnError,
                                   IgnoreWarning)),
        info(png_create_info_struct(png)) {
    STARMOE_CHECK(info != nullptr);
  }
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  png_structp png;
  png_infop info;
};

}  // namespace

// libpng's one-call reader would apply gamma and blend alpha, and Pillow does neither.
Image DecodePng(std::string_view bytes, const Path& file) {
  const Decoder decoder(file);
  const auto& [png, info] = decoder;
  png_set_read_fn(png, &bytes, TakeBytes);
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
  png_read_end(png, nullptr);
  return image;
}

}  // namespace starmoe
