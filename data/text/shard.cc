#include "data/text/shard.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <limits>
#include <utility>

#include "data/text/spread_sample.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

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

ShardLayout LayoutOf(const Path& file, ShardFormat format) {
  const MappedFile mapped(file);
  RejectLfsPointer(file, AsChars(mapped.bytes()));
  return format(file, mapped.bytes());
}

// A corpus may have more shards than the usual soft limit of 1,024 open files.
int OpenAmongMany(const Path& file) {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) FailOnFile("open", file);
  return descriptor;
}

}  // namespace

int64_t TokenBytes(TokenType type) {
  int64_t bytes = 0;
  WithType(type, [&](auto token) { bytes = sizeof token; });
  return bytes;
}

Shard::Shard(Path file, ShardFormat format)
    : path_(std::move(file)),
      format_(format),
      opened_(StampOf(path_)),
      layout_(LayoutOf(path_, format)),
      descriptor_(OpenAmongMany(path_)) {}

Shard::~Shard() { close(descriptor_); }

void Shard::ReadBytes(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) FailOnFile("read", path_);
    if (count < 0) continue;
    out = out.subspan(count);
    offset += count;
  }
  const FileStamp now = StampOf(descriptor_, path_);
  if (out.empty() && now.bytes == opened_.bytes && now.modified == opened_.modified) return;
  Fail(ErrorCode::kDataLoss, "{} was written to while it was in use", path_.string());
}

uint64_t Shard::Checksum(int64_t budget) const {
  return HashSpreadWindows(tokens(), budget,
                           [&](int64_t first, std::span<int32_t> window) { Read(first, window); });
}

void Shard::Read(int64_t first, std::span<int32_t> out) const {
  STARMOE_CHECK(first >= 0 && first + std::ssize(out) <= tokens());
  using Run = ShardLayout::Run;
  const int64_t token_bytes = TokenBytes(layout_.type);
  std::vector<std::byte> stored;
  while (!out.empty()) {
    const auto next = std::ranges::upper_bound(layout_.runs, first, {}, &Run::first_token);
    const Run& run = *(next - 1);
    const int64_t run_end = next == layout_.runs.end() ? tokens() : next->first_token;
    const int64_t count = std::min(std::ssize(out), run_end - first);
    stored.resize(count * token_bytes);
    ReadBytes(run.byte_offset + (first - run.first_token) * token_bytes, stored);
    WithType(layout_.type, [&](auto value) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&value, stored.data() + i * sizeof value, sizeof value);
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
