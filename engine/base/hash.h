#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/base/file.h"

namespace starmoe {

// XXH3, 64 bits. The same on every machine and in every release, so it may be stored.
uint64_t Hash(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t Hash(std::string_view text, uint64_t seed = 0) {
  return Hash(std::as_bytes(std::span(text)), seed);
}

// Of a file's content, read in blocks. `xxhsum -H3` gives the same.
uint64_t HashFile(const Path& path);

}  // namespace starmoe
