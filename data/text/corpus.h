#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/text/documents.h"
#include "data/text/inputs.h"
#include "data/text/shard.h"
#include "data/text/token_cache.h"
#include "data/text/tokenizer.h"

namespace starmoe {

// Text files and shards of tokens, end to end as one stream of tokens. Reading is thread-safe.
class Corpus {
 public:
  static constexpr int64_t kSurveyTokens = 1 << 26;

  // Text is tokenized through the cache. Shards need neither a tokenizer nor the cache.
  Corpus(std::span<const Input> inputs, const Tokenizer* tokenizer, const Path& cache_folder,
         const TextOptions& options = {});

  // A stretch of the stream, which shares this one's files.
  Corpus Slice(int64_t first_token, int64_t tokens) const;

  int64_t tokens() const { return tokens_; }

  // The name in messages: "a.txt", or "a.txt (with 2 more)".
  std::string name() const;

  // Counts the samples. Sample i is the seq_len + 1 tokens from i * seq_len.
  int64_t Samples(int64_t seq_len) const;

  // Rejects a token outside [0, vocab_size), naming the file that it came from.
  void Read(int64_t first_token, std::span<int32_t> out, int64_t vocab_size) const;

  // Reads where its documents start, which takes 8 bytes for each. Rejects a file that does not
  // say.
  void FindDocuments();
  bool RecordsDocuments() const;

  // Appends the position of each of `count` tokens in its document, counting from the first of them
  // in one that began earlier. It appends nothing unless the documents have been found.
  void AppendPositions(int64_t first_token, int64_t count, std::vector<int32_t>& positions) const;

  // The bytes of the text that the first `samples` predict, as the tokenizer decodes it.
  int64_t TargetBytes(int64_t samples, int64_t seq_len, const Tokenizer& tokenizer) const;

  // These three read all of a corpus of up to `budget` tokens, and that many spread over a larger
  // one.
  void CheckVocabulary(int64_t vocab_size, int64_t budget = kSurveyTokens) const;
  int32_t LargestToken(int64_t budget = kSurveyTokens) const;
  uint64_t fingerprint(int64_t budget = kSurveyTokens) const;  // Ignores the file format.

  // Finds a file in `one` and another in `other` with the same tokens, more than `least_tokens`.
  static std::optional<std::pair<Path, Path>> FindTwinFiles(std::span<const Corpus> one,
                                                            std::span<const Corpus> other,
                                                            int64_t least_tokens);

 private:
  // The tokens of one of the user's files.
  struct Origin {
    Path file;
    int64_t first_token;
    int64_t tokens;
    std::shared_ptr<const Shard> reader;  // Small text files share one.
    int64_t first_in_reader;

    uint64_t Checksum() const;
  };

  // The origins that have any token in these corpora, which may be slices.
  static std::vector<const Origin*> OriginsIn(std::span<const Corpus> corpora);

  void Add(const Path& file, int64_t tokens, std::shared_ptr<const Shard> reader,
           int64_t first_in_reader);

  std::vector<Origin> origins_;
  std::shared_ptr<const std::vector<int64_t>> document_starts_;  // Among the origins' tokens.
  int64_t start_ = 0;  // Where a slice starts among the origins' tokens.
  int64_t tokens_ = 0;
};

}  // namespace starmoe
