#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace starmoe {

// A library's decoder. A compressed file is a series of members, which zstd calls frames and xz and
// bzip2 call streams.
class Decompressor {
 public:
  struct Progress {
    size_t read = 0;
    size_t written = 0;
    bool ended = false;           // The member is complete, and its checksum is right.
    const char* error = nullptr;  // What is wrong with the member, if anything.
  };

  Decompressor() = default;
  virtual ~Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  virtual void StartMember() = 0;

  // Decodes until the input, the room or the member ends.
  virtual Progress Decode(std::string_view input, std::span<char> output) = 0;
};

struct Compression {
  std::string_view name;
  std::unique_ptr<Decompressor> (*new_decompressor)();
};

inline constexpr size_t kCompressionMagicBytes = 6;

// The compression whose magic bytes begin `start`, or null.
const Compression* CompressionOf(std::string_view start);

}  // namespace starmoe
