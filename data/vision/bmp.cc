// Reads BMP. third_party/README.md says why no library does.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <vector>

#include "data/vision/decoders.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

class BmpReader {
 public:
  BmpReader(std::string_view bytes, const Path& file) : bytes_(bytes), file_(file) {
    const int64_t header = Number(14, 4);
    const bool is_os2 = header == 12;
    if (!is_os2 && (header < 40 || header > 124)) RejectDamagedImage(file, "its header is unknown");
    width_ = is_os2 ? Number(18, 2) : Number(18, 4);
    const int64_t height = is_os2 ? Number(20, 2) : static_cast<int32_t>(Number(22, 4));
    height_ = std::abs(height);
    is_top_down_ = height < 0;
    bits_ = Number(is_os2 ? 24 : 28, 2);
    compression_ = is_os2 ? kNone : Number(30, 4);
    if (!IsKnownKind()) {
      Reject("{} is a kind of BMP that is not read: {} bits, with compression {}", file.string(),
             bits_, compression_);
    }
    start_ = Number(10, 4);
    bits_ > 8 ? ReadMasks() : ReadPalette(14 + header, is_os2 ? 0 : Number(46, 4), is_os2 ? 3 : 4);
  }

  Image Read() const { return compression_ == kRle8 || compression_ == kRle4 ? Runs() : Rows(); }

 private:
  static constexpr int64_t kNone = 0, kRle8 = 1, kRle4 = 2, kMasks = 3;

  // A little-endian number of `size` bytes.
  int64_t Number(int64_t at, int64_t size) const {
    if (at + size > std::ssize(bytes_)) RejectDamagedImage(file_, "it ends early");
    int64_t value = 0;
    while (size-- > 0) value = value << 8 | static_cast<uint8_t>(bytes_[at + size]);
    return value;
  }

  // The pixel at `place` among those that start at the byte `first`.
  int64_t Pixel(int64_t first, int64_t place) const {
    const int64_t bit = place * bits_;
    if (bits_ >= 8) return Number(first + bit / 8, bits_ / 8);
    return Number(first + bit / 8, 1) >> (8 - bits_ - bit % 8) & ((1 << bits_) - 1);
  }

  bool IsKnownKind() const {
    if (compression_ == kRle8 || compression_ == kRle4) {
      return bits_ == (compression_ == kRle8 ? 8 : 4);
    }
    if (bits_ == 1 || bits_ == 4 || bits_ == 8) return compression_ == kNone;
    return (bits_ == 16 || bits_ == 24 || bits_ == 32) &&
           (compression_ == kNone || compression_ == kMasks);
  }

  void ReadMasks() {
    if (compression_ == kMasks) masks_ = {Number(54, 4), Number(58, 4), Number(62, 4)};
    if (masks_ == Masks{}) {
      masks_ = bits_ == 16 ? Masks{0x7c00, 0x3e0, 0x1f} : Masks{0xff0000, 0xff00, 0xff};
    }
    if (std::ranges::count(masks_, 0) > 0) RejectDamagedImage(file_, "a colour has no bits");
  }

  // A count of 0 stands for as many colours as the bits can tell apart.
  void ReadPalette(int64_t first, int64_t count, int64_t bytes_each) {
    if (count == 0) count = 1 << bits_;
    for (int64_t i = 0; i < std::min(count, std::ssize(palette_)); ++i) {
      palette_.at(i) = Number(first + i * bytes_each, 3);
    }
    if (start_ == first) start_ += count * bytes_each;  // Some writers forget the palette.
    masks_ = {0xff0000, 0xff00, 0xff};
  }

  void Put(Image& image, int64_t column, int64_t row, int64_t pixel) const {
    const int64_t colour = bits_ > 8 ? pixel : palette_.at(pixel);
    uint8_t* rgb = &image.rgb[((is_top_down_ ? row : height_ - 1 - row) * width_ + column) * 3];
    for (const int64_t mask : masks_) {
      const int shift = std::countr_zero(static_cast<uint64_t>(mask));
      const int64_t value = (colour & mask) >> shift, full = mask >> shift;
      *rgb++ = full == 255 ? value : value * 255 / full;
    }
  }

  Image Rows() const {
    const int64_t stride = (width_ * bits_ + 31) / 32 * 4;
    if (height_ > 1 && stride > std::ssize(bytes_) / (height_ - 1)) {
      RejectDamagedImage(file_, "it ends early");
    }
    Image image = AllocateImage(width_, height_, file_);
    for (int64_t row = 0; row < height_; ++row) {
      for (int64_t column = 0; column < width_; ++column) {
        Put(image, column, row, Pixel(start_ + row * stride, column));
      }
    }
    return image;
  }

  // Each step is a count and a byte to repeat; or 0 and a code. Skipped pixels get the first
  // colour.
  Image Runs() const {
    constexpr int64_t kEndOfRow = 0, kEndOfImage = 1, kSkip = 2;
    Image image = AllocateImage(width_, height_, file_);
    std::vector<uint8_t> indices(width_ * height_);
    int64_t at = start_, column = 0, row = 0;
    const auto put = [&](int64_t index) {
      if (column < width_) indices[row * width_ + column++] = index;
    };
    while (row * width_ + column < std::ssize(indices)) {
      const int64_t count = Number(at, 1), code = Number(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (int64_t i = 0; i < count; ++i) put(Pixel(at - 1, i % (8 / bits_)));
      } else if (code == kEndOfImage) {
        break;
      } else if (code == kEndOfRow) {
        column = 0;
        ++row;
      } else if (code == kSkip) {
        column += Number(at, 1);
        row += Number(at + 1, 1);
        at += 2;
      } else {  // `code` pixels follow as they are, padded to two bytes.
        for (int64_t i = 0; i < code; ++i) put(Pixel(at, i));
        at += (code * bits_ + 15) / 16 * 2;
      }
    }
    for (int64_t i = 0; i < std::ssize(indices); ++i)
      Put(image, i % width_, i / width_, indices[i]);
    return image;
  }

  using Masks = std::array<int64_t, 3>;  // The bits of a pixel that hold red, green and blue.

  std::string_view bytes_;
  const Path& file_;
  int64_t width_, height_, bits_, compression_, start_;
  bool is_top_down_;
  Masks masks_{};
  std::array<int64_t, 256> palette_{};
};

}  // namespace

Image DecodeBmp(std::string_view bytes, const Path& file) { return BmpReader(bytes, file).Read(); }

}  // namespace starmoe
