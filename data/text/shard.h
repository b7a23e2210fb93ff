#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/core/file_system.h"
#include "engine/base/file.h"

namespace starmoe {

// Megatron's codes for the integer types, and one that it lacks.
enum class TokenType : uint8_t { kU8 = 1, kI8, kI16, kI32, kI64, kU16 = 8, kU32 = 0x80 };

// The size of one stored token; 0 for an unknown type.
int64_t TokenBytes(TokenType type);

// Where in a file its tokens lie.
struct ShardLayout {
  // Tokens that lie end to end. Nearly every file is one such run.
  struct Run {
    int64_t first_token;
    int64_t byte_offset;
  };

  TokenType type;
  int64_t tokens = 0;
  std::vector<Run> runs;
};

// Finds the layout of a file with the given content, or rejects the file.
using ShardFormat = ShardLayout (*)(const Path& file, std::span<const std::byte> content);

// A file of tokens, read in place as one stream. It may be renamed, replaced or deleted meanwhile.
class Shard {
 public:
  Shard(Path file, ShardFormat format);
  ~Shard();
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;

  int64_t tokens() const { return layout_.tokens; }

  // Rejects a stored value that cannot be a token: a negative one, or one past 31 bits. Fails if
  // the file has been written to since it was opened.
  void Read(int64_t first, std::span<int32_t> out) const;

  // A hash of the length and of up to `budget` tokens, spread from end to end.
  uint64_t Checksum(int64_t budget) const;

  const Path& path() const { return path_; }
  ShardFormat format() const { return format_; }

 private:
  void ReadBytes(int64_t offset, std::span<std::byte> out) const;

  Path path_;
  ShardFormat format_;
  FileStamp opened_;
  ShardLayout layout_;
  int descriptor_;  // A memory map would end the process with SIGBUS if the file were cut short.
};

}  // namespace starmoe
