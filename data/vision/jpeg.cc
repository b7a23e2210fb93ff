#include <cstdio>
// libjpeg's headers use FILE without declaring it.
#include <jerror.h>
#include <jpeglib.h>

#include <array>
#include <memory>
#include <span>
#include <utility>

#include "data/vision/decoders.h"

namespace starmoe {
namespace {

[[noreturn]] void OnError(j_common_ptr decoder) {
  std::array<char, JMSG_LENGTH_MAX> reason{};
  decoder->err->format_message(decoder, reason.data());
  RejectDamagedImage(*static_cast<const Path*>(decoder->client_data), reason.data());
}

// After these warnings libjpeg would make up the missing pixels. Others, such as for stray bytes
// between segments, are common in sound photos.
void OnWarning(j_common_ptr decoder, int /*level*/) {
  const int code = decoder->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    OnError(decoder);
  }
}

// The inks are stored inverted, as Adobe writes them: 255 is none.
void InksToRgb(std::span<const uint8_t> cmyk, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < cmyk.size(); pixel += 4) {
    for (int ink = 0; ink < 3; ++ink) *rgb++ = (cmyk[pixel + ink] * cmyk[pixel + 3] + 127) / 255;
  }
}

// The first saved segment that begins with `start`; empty if there is none.
std::string_view SavedSegment(const jpeg_decompress_struct& decoder, std::string_view start) {
  for (jpeg_saved_marker_ptr saved = decoder.marker_list; saved != nullptr; saved = saved->next) {
    const std::string_view content(reinterpret_cast<const char*>(saved->data), saved->data_length);
    if (content.starts_with(start)) return content;
  }
  return {};
}

}  // namespace

Image DecodeJpeg(std::string_view bytes, const Path& file) {
  jpeg_error_mgr handlers{};
  jpeg_decompress_struct decoder{.err = jpeg_std_error(&handlers),
                                 .client_data = const_cast<Path*>(&file)};
  handlers.error_exit = OnError;
  handlers.emit_message = OnWarning;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> cleanup(
      &decoder, jpeg_destroy_decompress);
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_save_markers(&decoder, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&decoder, TRUE);
  const int orientation = OrientationIn(SavedSegment(decoder, "Exif"),
                                        SavedSegment(decoder, "http://ns.adobe.com/xap/1.0/"));
  Image image = AllocateImage(decoder.image_width, decoder.image_height, file);

  const bool has_inks = decoder.num_components == 4;
  decoder.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&decoder);
  std::vector<uint8_t> inks(has_inks ? image.width * 4 : 0);
  for (int64_t y = 0; y < image.height; ++y) {
    uint8_t* const rgb = &image.rgb[y * image.width * 3];
    uint8_t* row = has_inks ? inks.data() : rgb;
    jpeg_read_scanlines(&decoder, &row, 1);
    if (has_inks) InksToRgb(inks, rgb);
  }
  jpeg_finish_decompress(&decoder);
  return Upright(std::move(image), orientation);
}

}  // namespace starmoe
