#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

using TiffMessage = std::array<char, 1024>;

// A file in memory, and the first fault that libtiff has found in it.
struct TiffInput {
  std::string_view bytes;
  uint64_t position = 0;
  std::string fault;

  static TiffInput& Of(void* handle) { return *static_cast<TiffInput*>(handle); }

  static tmsize_t Read(void* handle, void* out, tmsize_t wanted) {
    TiffInput& input = Of(handle);
    if (input.position >= input.bytes.size()) return 0;
    const size_t count = input.bytes.copy(static_cast<char*>(out), wanted, input.position);
    input.position += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t Seek(void* handle, toff_t offset, int whence) {
    TiffInput& input = Of(handle);
    if (whence != SEEK_CUR) input.position = whence == SEEK_END ? input.bytes.size() : 0;
    return input.position += offset;
  }

  [[gnu::format(printf, 4, 0)]] static int NoteFault(TIFF* /*tiff*/, void* handle,
                                                     const char* /*module*/, const char* format,
                                                     va_list arguments) {
    TiffMessage message{};
    std::vsnprintf(message.data(), message.size(), format, arguments);
    if (Of(handle).fault.empty()) Of(handle).fault = message.data();
    return 1;
  }

  // These codecs only warn when they make up pixels. Other warnings are common in sound files.
  [[gnu::format(printf, 4, 0)]] static int NoteWarning(TIFF* tiff, void* handle, const char* module,
                                                       const char* format, va_list arguments) {
    const std::string_view name = module != nullptr ? module : "";
    const bool loses_pixels = name == "JPEGLib" || name.starts_with("Fax");
    return loses_pixels ? NoteFault(tiff, handle, module, format, arguments) : 1;
  }
};

std::unique_ptr<TIFF, void (*)(TIFF*)> OpenTiff(TiffInput& input) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), TiffInput::NoteFault, &input);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), TiffInput::NoteWarning, &input);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), tmsize_t{1} << 30);
  const auto write = [](void*, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto close = [](void*) { return 0; };
  const auto size = [](void* handle) -> toff_t { return TiffInput::Of(handle).bytes.size(); };
  return {TIFFClientOpenExt("TIFF", "rm", &input, TiffInput::Read, write, TiffInput::Seek, close,
                            size, nullptr, nullptr, options.get()),
          TIFFClose};
}

// libtiff multiplies colours by alpha unless it believes that they already are, so it is told so.
// Returns whether they really are.
bool KeepStoredColours(TIFF* tiff) {
  uint16_t count = 0, *kinds = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) return false;
  if (kinds[0] != EXTRASAMPLE_UNASSALPHA) return kinds[0] == EXTRASAMPLE_ASSOCALPHA;
  std::vector<uint16_t> claimed(kinds, kinds + count);
  claimed[0] = EXTRASAMPLE_ASSOCALPHA;
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, claimed.data());
  return false;
}

}  // namespace

Image DecodeTiff(std::string_view bytes, const Path& file) {
  TiffInput input{bytes};
  const auto tiff = OpenTiff(input);
  if (!tiff) RejectDamagedImage(file, input.fault);
  const bool is_premultiplied = KeepStoredColours(tiff.get());
  TIFFRGBAImage reader{};
  TiffMessage reason{};
  if (TIFFRGBAImageBegin(&reader, tiff.get(), /*stoponerr=*/1, reason.data()) == 0) {
    Reject("{} is a kind of TIFF that is not read: {}", file.string(), reason.data());
  }
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> end(&reader, TIFFRGBAImageEnd);
  // Deeper samples and further bands are measurements, which have no one reading as colours.
  if (reader.bitspersample > 8 || reader.samplesperpixel > 4) {
    Reject("{} has {} bands of {} bits; convert it to RGB of 8 bits", file.string(),
           reader.samplesperpixel, reader.bitspersample);
  }
  Image image = AllocateImage(reader.width, reader.height, file);

  input.fault.clear();
  reader.req_orientation = reader.orientation;  // libtiff can mirror, but cannot turn.
  std::vector<uint32_t> pixels(image.width * image.height);
  if (TIFFRGBAImageGet(&reader, pixels.data(), reader.width, reader.height) == 0 ||
      !input.fault.empty()) {
    RejectDamagedImage(file, input.fault);
  }
  for (uint8_t* rgb = image.rgb.data(); const uint32_t pixel : pixels) {
    const uint32_t alpha = is_premultiplied ? TIFFGetA(pixel) : 255;
    for (const uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
      *rgb++ = alpha == 0 ? 0 : std::min(value * 255 / alpha, 255U);
    }
  }
  return Upright(std::move(image), reader.orientation);
}

}  // namespace starmoe
