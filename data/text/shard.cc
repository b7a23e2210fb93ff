#include "data/text/shard.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "engine/base/error.h"

namespace starmoe {
namespace {

static_assert(std::endian::native == std::endian::little);

// Calls `use` with a value of the stored type.
template <typename Use>
void WithType(TokenType type, Use use) {
  if (type == TokenType::kU8) use(uint8_t{});
  if (type == TokenType::kI8) use(int8_t{});
  if (type == TokenType::kI16) use(int16_t{});
  if (type == TokenType::kU16) use(uint16_t{});
  if (type == TokenType::kI32) use(int32_t{});
  if (type == TokenType::kU32) use(uint32_t{});
  if (type == TokenType::kI64) use(int64_t{});
}

}  // namespace

int64_t TokenBytes(TokenType type) {
  int64_t bytes = 0;
  WithType(type, [&](auto token) { bytes = sizeof token; });
  return bytes;
}

Shard::Shard(Path file, ShardFormat format)
    : path_(std::move(file)), data_(path_), layout_(format(path_, data_.bytes())) {}

void Shard::Read(int64_t first, std::span<int32_t> out) const {
  STARMOE_CHECK(first >= 0 && first + std::ssize(out) <= tokens());
  using Run = ShardLayout::Run;
  while (!out.empty()) {
    const auto next = std::ranges::upper_bound(layout_.runs, first, {}, &Run::first_token);
    const Run& run = *(next - 1);
    const int64_t run_end = next == layout_.runs.end() ? tokens() : next->first_token;
    const int64_t count = std::min(std::ssize(out), run_end - first);
    const std::byte* stored = data_.bytes().data() + run.byte_offset;
    WithType(layout_.type, [&](auto value) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&value, stored + (first - run.first_token + i) * sizeof value, sizeof value);
        if (std::cmp_less(value, 0) ||
            std::cmp_greater(value, std::numeric_limits<int32_t>::max())) {
          Reject("{} holds {}, which is in no vocabulary", path_.string(), +value);
        }
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 tokens are numbers, checked above.
        out[i] = static_cast<int32_t>(value);
      }
    });
    first += count;
    out = out.subspan(count);
  }
}

}  // namespace starmoe
