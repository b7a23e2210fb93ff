#include "engine/base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace starmoe {

uint64_t Hash(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t HashFile(const Path& path) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  ReadBlocks(path, [&](std::string_view block) {
    XXH3_64bits_update(&state, block.data(), block.size());
  });
  return XXH3_64bits_digest(&state);
}

}  // namespace starmoe
