#include <gif_lib.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "data/vision/decoders.h"

namespace starmoe {
namespace {

int TakeGifBytes(GifFileType* gif, GifByteType* out, int wanted) {
  std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t count = rest.copy(reinterpret_cast<char*>(out), wanted);
  rest.remove_prefix(count);
  return static_cast<int>(count);
}

[[noreturn]] void RejectGif(const Path& file, int error) {
  const char* reason = GifErrorString(error);
  RejectDamagedImage(file, reason != nullptr ? reason : "it is not a whole GIF image");
}

// Reads up to the first frame's pixels. Returns the index that fills the canvas around the frame,
// which in Pillow is the transparent one, or else 0.
uint8_t SeekFirstFrame(GifFileType* gif, const Path& file) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    if (DGifGetRecordType(gif, &type) != GIF_OK) RejectGif(file, gif->Error);
    if (type == IMAGE_DESC_RECORD_TYPE) break;
    if (type != EXTENSION_RECORD_TYPE) RejectDamagedImage(file, "it has no frame");
    int kind = 0;
    GifByteType* block = nullptr;  // Its first byte is its length.
    if (DGifGetExtension(gif, &kind, &block) != GIF_OK) RejectGif(file, gif->Error);
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr) {
      DGifExtensionToGCB(block[0], block + 1, &control);
    }
    while (block != nullptr) {
      if (DGifGetExtensionNext(gif, &block) != GIF_OK) RejectGif(file, gif->Error);
    }
  }
  if (DGifGetImageDesc(gif) != GIF_OK) RejectGif(file, gif->Error);
  return std::max(control.TransparentColor, 0);
}

// The frame's rows, in the order in which the file has them.
std::vector<int64_t> StoredRows(const GifImageDesc& frame) {
  using Passes = std::vector<std::pair<int, int>>;  // Each has a first row and a step.
  std::vector<int64_t> rows;
  for (const auto& [first, step] :
       frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int row = first; row < frame.Height; row += step) rows.push_back(frame.Top + row);
  }
  return rows;
}

}  // namespace

Image DecodeGif(std::string_view bytes, const Path& file) {
  int error = 0;
  const auto close = [](GifFileType* opened) { DGifCloseFile(opened, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&bytes, TakeGifBytes, &error));
  if (!gif) RejectGif(file, error);
  const uint8_t around = SeekFirstFrame(gif.get(), file);
  const GifImageDesc& frame = gif->Image;
  if (frame.Width == 0 || frame.Height == 0) RejectDamagedImage(file, "its first frame is empty");
  Image image = AllocateImage(std::max(gif->SWidth, frame.Left + frame.Width),
                              std::max(gif->SHeight, frame.Top + frame.Height), file);

  std::vector<uint8_t> indices(image.width * image.height, around);
  for (const int64_t row : StoredRows(frame)) {
    if (DGifGetLine(gif.get(), &indices[row * image.width + frame.Left], frame.Width) != GIF_OK) {
      RejectGif(file, gif->Error);
    }
  }
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap;
  for (uint8_t* rgb = image.rgb.data(); const uint8_t index : indices) {
    GifColorType colour{index, index, index};
    if (palette != nullptr) {
      colour = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
    }
    for (const uint8_t value : {colour.Red, colour.Green, colour.Blue}) *rgb++ = value;
  }
  return image;
}

}  // namespace starmoe
