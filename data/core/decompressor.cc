#include "data/core/decompressor.h"

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <new>

namespace starmoe {
namespace {

// zlib, liblzma and libbz2 name their buffers alike. Returns the status that `decode` gives.
template <typename Stream, typename Decode>
int DecodeWith(Stream& stream, std::string_view input, std::span<char> output,
               Decompressor::Progress& progress, Decode decode) {
  stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(input.data()));
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<decltype(stream.next_out)>(output.data());
  stream.avail_out = output.size();
  const int status = decode();
  progress.read = input.size() - stream.avail_in;
  progress.written = output.size() - stream.avail_out;
  return status;
}

class GzipDecompressor final : public Decompressor {
 public:
  GzipDecompressor() {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  void StartMember() override { inflateReset(&stream_); }

  Progress Decode(std::string_view input, std::span<char> output) override {
    Progress progress;
    const int status =
        DecodeWith(stream_, input, output, progress, [&] { return inflate(&stream_, Z_NO_FLUSH); });
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    progress.ended = status == Z_STREAM_END;
    if (!progress.ended && status != Z_OK && status != Z_BUF_ERROR) {
      progress.error = stream_.msg != nullptr ? stream_.msg : zError(status);
    }
    return progress;
  }

 private:
  z_stream stream_{};
};

class ZstdDecompressor final : public Decompressor {
 public:
  ZstdDecompressor() {
    if (context_ == nullptr) throw std::bad_alloc();
    // `zstd --long=31` writes a larger window than the library accepts by default.
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
  ~ZstdDecompressor() override { ZSTD_freeDCtx(context_); }

  void StartMember() override { ZSTD_DCtx_reset(context_, ZSTD_reset_session_only); }

  Progress Decode(std::string_view input, std::span<char> output) override {
    ZSTD_inBuffer from{input.data(), input.size(), 0};
    ZSTD_outBuffer to{output.data(), output.size(), 0};
    const size_t status = ZSTD_decompressStream(context_, &to, &from);
    if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    return {from.pos, to.pos, status == 0,
            ZSTD_isError(status) ? ZSTD_getErrorName(status) : nullptr};
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

class XzDecompressor final : public Decompressor {
 public:
  ~XzDecompressor() override { lzma_end(&stream_); }

  void StartMember() override {
    if (lzma_stream_decoder(&stream_, UINT64_MAX, LZMA_TELL_UNSUPPORTED_CHECK) != LZMA_OK) {
      throw std::bad_alloc();
    }
  }

  Progress Decode(std::string_view input, std::span<char> output) override {
    Progress progress;
    const int status =
        DecodeWith(stream_, input, output, progress, [&] { return lzma_code(&stream_, LZMA_RUN); });
    if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
    progress.ended = status == LZMA_STREAM_END;
    if (status == LZMA_OPTIONS_ERROR || status == LZMA_UNSUPPORTED_CHECK) {
      progress.error = "unknown filter or kind of checksum";
    } else if (!progress.ended && status != LZMA_OK && status != LZMA_BUF_ERROR) {
      progress.error = "corrupt data or wrong checksum";
    }
    return progress;
  }

 private:
  lzma_stream stream_{};
};

class Bzip2Decompressor final : public Decompressor {
 public:
  ~Bzip2Decompressor() override { BZ2_bzDecompressEnd(&stream_); }

  void StartMember() override {
    BZ2_bzDecompressEnd(&stream_);
    if (BZ2_bzDecompressInit(&stream_, /*verbosity=*/0, /*small=*/0) != BZ_OK) {
      throw std::bad_alloc();
    }
  }

  Progress Decode(std::string_view input, std::span<char> output) override {
    Progress progress;
    const int status =
        DecodeWith(stream_, input, output, progress, [&] { return BZ2_bzDecompress(&stream_); });
    if (status == BZ_MEM_ERROR) throw std::bad_alloc();
    progress.ended = status == BZ_STREAM_END;
    if (!progress.ended && status != BZ_OK) progress.error = "corrupt data or wrong checksum";
    return progress;
  }

 private:
  bz_stream stream_{};
};

template <typename Kind>
std::unique_ptr<Decompressor> NewDecompressor() {
  return std::make_unique<Kind>();
}

constexpr Compression kGzip{"gzip", NewDecompressor<GzipDecompressor>};
constexpr Compression kZstd{"zstd", NewDecompressor<ZstdDecompressor>};
constexpr Compression kXz{"xz", NewDecompressor<XzDecompressor>};
constexpr Compression kBzip2{"bzip2", NewDecompressor<Bzip2Decompressor>};

}  // namespace

const Compression* CompressionOf(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) return &kGzip;
  if (start.size() < 4) return nullptr;
  // pzstd begins with a skippable frame, which has any of 16 magic numbers.
  const bool skippable = (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18";
  if (skippable || start.starts_with("\x28\xb5\x2f\xfd")) return &kZstd;
  if (start.starts_with(std::string_view("\xfd\x37zXZ\0", 6))) return &kXz;
  if (start.starts_with("BZh") && start[3] >= '1' && start[3] <= '9') return &kBzip2;
  return nullptr;
}

}  // namespace starmoe
