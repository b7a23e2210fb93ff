#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/base/file.h"

namespace starmoe {

// Returns 64-bit XXH3, which is the same on every machine and in every release, so may be stored.
uint64_t Hash(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t Hash(std::string_view text, uint64_t seed = 0) {
  return Hash(std::as_bytes(std::span(text)), seed);
}

// Hashes a file's content, read in blocks. `xxhsum -H3` gives the same.
uint64_t HashFile(const Path& path);

}  // namespace starmoe
