#include "data/text/token_loader.h"

#include "data/core/sample_order.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

TokenBatch Load(const Corpus& corpus, const TokenLoader::Options& options, int64_t position,
                int64_t count) {
  const SampleOrder order(corpus.Samples(options.seq_len), options.shuffle, options.seed);
  TokenBatch batch;
  batch.inputs.reserve(count * options.seq_len);
  batch.targets.reserve(count * options.seq_len);
  std::vector<int32_t> sample(options.seq_len + 1);
  for (int64_t i = 0; i < count; ++i) {
    corpus.Read(order.At(position + i) * options.seq_len, sample, options.vocab_size);
    batch.inputs.insert(batch.inputs.end(), sample.begin(), sample.end() - 1);
    batch.targets.insert(batch.targets.end(), sample.begin() + 1, sample.end());
  }
  return batch;
}

}  // namespace

TokenLoader::TokenLoader(const Corpus& corpus, Options options)
    : samples_(corpus.Samples(options.seq_len)),
      readers_(options.readers),
      prefetcher_([&corpus, options](const Request& request) {
        return Load(corpus, options, request.position, request.count);
      }) {
  if (samples_ == 0) {
    Reject("{} has {} tokens, but one sample needs {} (seq_len + 1)", corpus.name(),
           corpus.tokens(), options.seq_len + 1);
  }
}

TokenBatch TokenLoader::Get(int64_t position, int64_t count) {
  return prefetcher_.Get({position, count}, {position + readers_ * count, count});
}

}  // namespace starmoe
