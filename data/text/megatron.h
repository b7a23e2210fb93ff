#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/text/shard.h"

namespace starmoe {

// The format of PREFIX.bin, whose tokens are in the order that PREFIX.idx gives.
ShardLayout MegatronFormat(const Path& file, std::span<const std::byte> content);

// The first token of each of that pair's documents, ascending.
std::vector<int64_t> MegatronDocumentStarts(const Path& file);

// Streams documents to PREFIX.bin and PREFIX.idx, which stay as they were until Finish.
class MegatronWriter {
 public:
  MegatronWriter(const Path& prefix, int64_t vocab_size);
  ~MegatronWriter();
  MegatronWriter(const MegatronWriter&) = delete;
  MegatronWriter& operator=(const MegatronWriter&) = delete;

  // Adds to the current document.
  void Append(std::span<const int32_t> tokens);
  void EndDocument() { EndSequence(); }

  // Copies what another writer, of the same vocabulary, has been given.
  void AppendDocumentsOf(MegatronWriter& other);

  void Finish();

 private:
  // Gathers small writes.
  class Output {
   public:
    explicit Output(const Path& path) : file_(path) {}

    template <typename Stored, typename T>
    void WriteAs(std::span<const T> values);
    template <typename T>
    void Write(const T& value);
    OutputFile& Flush();

   private:
    OutputFile file_;
    std::string unwritten_;
  };

  void EndSequence();
  void WriteIndex(const Path& path) const;

  std::string prefix_;
  TokenType type_;
  Output data_;
  Output lengths_;  // Each finished sequence's length; on disk, as there may be billions.
  int64_t sequences_ = 0;
  int32_t open_length_ = 0;
  // A document of 2^31 tokens takes several sequences. These are the ones that do not start it.
  std::vector<int64_t> continuations_;
};

}  // namespace starmoe
