#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// The tokens of PREFIX.bin, memory-mapped, as one stream in the order that PREFIX.idx gives.
class MegatronReader {
 public:
  explicit MegatronReader(const Path& prefix);

  int64_t tokens() const { return tokens_; }

  // Rejects a stored value that cannot be a token: a negative one, or one past 31 bits.
  void Read(int64_t first, std::span<int32_t> out) const;

  // PREFIX.bin
  const Path& path() const { return path_; }

 private:
  // Sequences that lie end to end in the file. Megatron's own files are one such run.
  struct Run {
    int64_t first_token;
    int64_t byte_offset;
  };

  void ReadIndex(const Path& index);

  Path path_;
  MappedFile data_;
  uint8_t dtype_ = 0;
  int64_t tokens_ = 0;
  std::vector<Run> runs_;
};

// Streams documents to PREFIX.bin and PREFIX.idx, which stay as they were until Finish.
class MegatronWriter {
 public:
  MegatronWriter(const Path& prefix, int64_t vocab_size);
  ~MegatronWriter();
  MegatronWriter(const MegatronWriter&) = delete;
  MegatronWriter& operator=(const MegatronWriter&) = delete;

  // Adds to the current document.
  void Append(std::span<const int32_t> tokens);
  void EndDocument();
  void Finish();

 private:
  void WriteIndex(const Path& path) const;

  std::string prefix_;
  uint8_t dtype_;
  OutputFile data_;
  std::string unwritten_;
  std::vector<int32_t> lengths_;  // Of each finished sequence.
  int32_t open_length_ = 0;
  // A document of 2^31 tokens takes several sequences. These are the ones that do not start it.
  std::vector<int64_t> continuations_;
};

}  // namespace starmoe
