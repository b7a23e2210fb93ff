#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>
#include <utility>

#include "data/vision/decoders.h"

namespace starmoe {
namespace {

// The chunk of that name; empty if the file has none.
std::string_view WebpChunk(const WebPDemuxer* demuxer, const char* name) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(demuxer, name, 1, &found) == 0) return {};
  const WebPData chunk = found.chunk;
  WebPDemuxReleaseChunkIterator(&found);
  return {reinterpret_cast<const char*>(chunk.bytes), chunk.size};
}

}  // namespace

Image DecodeWebp(std::string_view bytes, const Path& file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data),
                                                                     WebPDemuxDelete);
  WebPIterator frame{};
  if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0) {
    RejectDamagedImage(file, "its chunks are not those of a whole WebP image");
  }
  const std::unique_ptr<WebPIterator, void (*)(WebPIterator*)> release(&frame,
                                                                       WebPDemuxReleaseIterator);
  Image image = AllocateImage(WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH),
                              WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT), file);

  // The demuxer has checked that the frame lies within the canvas.
  const size_t corner = (frame.y_offset * image.width + frame.x_offset) * 3;
  if (WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, &image.rgb[corner],
                        image.rgb.size() - corner, static_cast<int>(image.width * 3)) == nullptr) {
    RejectDamagedImage(file, "its pixels cannot be decoded");
  }
  return Upright(std::move(image),
                 OrientationIn(WebpChunk(demuxer.get(), "EXIF"), WebpChunk(demuxer.get(), "XMP ")));
}

}  // namespace starmoe
