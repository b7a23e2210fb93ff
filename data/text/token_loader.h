#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/core/blend_order.h"
#include "data/core/prefetcher.h"
#include "data/text/blend.h"
#include "data/text/corpus.h"

namespace starmoe {

// Inputs and targets are [samples * seq_len]; a target is the token after its input.
struct TokenBatch {
  std::vector<int32_t> inputs;
  std::vector<int32_t> targets;

  // What else the data knows of each input, such as a hidden state. The model never sees it.
  std::map<std::string, std::vector<int32_t>> labels;

  std::vector<int32_t> document_positions;  // Empty unless the corpora have found their documents.
};

// Batches for next-token prediction.
class TokenLoader {
 public:
  struct Options {
    int64_t seq_len;
    int64_t vocab_size;
    bool shuffle;
    uint64_t seed;
    int64_t readers = 1;  // Readers take turns, so each one's next batch is this many ahead.
  };

  // Rejects a corpus shorter than one sample.
  TokenLoader(Blend blend, Options options);
  TokenLoader(const TokenLoader&) = delete;
  TokenLoader& operator=(const TokenLoader&) = delete;

  // The samples in one epoch, which for a blend ends when its first corpus runs out.
  int64_t samples() const { return samples_; }

  const BlendOrder& order() const { return order_; }

  // The samples at [position, position + count) of the order. Prefetches the next batch.
  TokenBatch Get(int64_t position, int64_t count);

 private:
  struct Request {
    int64_t position;
    int64_t count;

    bool operator==(const Request&) const = default;
  };

  TokenBatch Load(const Request& request) const;

  std::vector<Corpus> corpora_;
  Options options_;
  BlendOrder order_;
  int64_t samples_;
  Prefetcher<Request, TokenBatch> prefetcher_;
};

}  // namespace starmoe
