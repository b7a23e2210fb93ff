#include "data/text/token_loader.h"

#include <utility>

#include "engine/base/error.h"

namespace starmoe {
namespace {

std::vector<int64_t> SamplesOf(const std::vector<Corpus>& corpora, int64_t seq_len) {
  std::vector<int64_t> samples;
  for (const Corpus& corpus : corpora) {
    samples.push_back(corpus.Samples(seq_len));
    if (samples.back() > 0) continue;
    Reject("{} has {} tokens, but one sample needs {} (seq_len + 1)", corpus.name(),
           corpus.tokens(), seq_len + 1);
  }
  return samples;
}

}  // namespace

TokenLoader::TokenLoader(Blend blend, Options options)
    : corpora_(std::move(blend.corpora)),
      options_(options),
      order_(SamplesOf(corpora_, options.seq_len), blend.weights, options.shuffle, options.seed),
      samples_(order_.Epoch()),
      prefetcher_([this](const Request& request) { return Load(request); }) {}

TokenBatch TokenLoader::Get(int64_t position, int64_t count) {
  return prefetcher_.Get({position, count}, {position + options_.readers * count, count});
}

TokenBatch TokenLoader::Load(const Request& request) const {
  const int64_t seq_len = options_.seq_len;
  TokenBatch batch;
  batch.inputs.reserve(request.count * seq_len);
  batch.targets.reserve(request.count * seq_len);
  std::vector<int32_t> sample(seq_len + 1);
  for (int64_t i = 0; i < request.count; ++i) {
    const BlendOrder::Draw draw = order_.At(request.position + i);
    corpora_[draw.corpus].Read(draw.sample * seq_len, sample, options_.vocab_size);
    corpora_[draw.corpus].AppendPositions(draw.sample * seq_len, seq_len, batch.document_positions);
    batch.inputs.insert(batch.inputs.end(), sample.begin(), sample.end() - 1);
    batch.targets.insert(batch.targets.end(), sample.begin() + 1, sample.end());
  }
  return batch;
}

}  // namespace starmoe
