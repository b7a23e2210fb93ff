#include <utility>

#include "data/core/sample_order.h"
#include "data/synthetic/ginc.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"
#include "recipes/tasks/pretrain/pretrain_config.h"

namespace starmoe {
namespace {

// Cuts the stream into samples, as text is cut.
TokenSamples CutIntoSamples(std::vector<GincToken> stream, int64_t seq_len, bool shuffle,
                            uint64_t seed) {
  if (stream.empty()) return {};
  const int64_t samples = (std::ssize(stream) - 1) / seq_len;
  const auto tokens = std::make_shared<const std::vector<GincToken>>(std::move(stream));
  const SampleOrder order(samples, shuffle, seed);
  return {samples, [=](int64_t position, int64_t count) {
            TokenBatch batch;
            std::vector<int32_t>& properties = batch.labels["property"];
            std::vector<int32_t>& entities = batch.labels["entity"];
            std::vector<int32_t>& concepts = batch.labels["concept"];
            for (int64_t sample = position; sample < position + count; ++sample) {
              const int64_t first = order.At(sample) * seq_len;
              for (int64_t i = first; i < first + seq_len; ++i) {
                const GincToken& token = (*tokens)[i];
                batch.inputs.push_back(token.symbol);
                batch.targets.push_back((*tokens)[i + 1].symbol);
                properties.push_back(token.property);
                entities.push_back(token.entity);
                concepts.push_back(token.concept_id);
              }
            }
            return batch;
          }};
}

}  // namespace

TaskData GenerateGinc(const PretrainConfig& config, const TaskContext& context,
                      PretrainData& batches) {
  const GincConfig& size = config.ginc;
  const Ginc ginc(size);
  std::vector<GincToken> train = ginc.Sample("train", size.documents, size.document_length);
  TaskData data{.vocab_size = context.model.vocab_size,
                .name = "GINC",
                .tokens = std::ssize(train),
                .fingerprint = Hash(std::as_bytes(std::span(train)))};
  batches.train = CutIntoSamples(std::move(train), config.seq_len, config.shuffle, context.seed);
  const std::vector<GincToken> valid =
      ginc.Sample("valid", size.valid_documents, size.valid_length);
  batches.valid = CutIntoSamples(valid, config.seq_len, /*shuffle=*/false, context.seed);
  batches.valid.count = config.ValidSamplesOf(batches.valid.count);
  if (batches.valid.count > 0) {
    batches.bayes_loss =
        ginc.BayesLoss(valid, size.valid_length, config.seq_len, batches.valid.count);
  }
  if (!std::isnan(batches.bayes_loss))
    Inform("GINC's Bayes loss, the least valid_loss to expect, is {:.4f}", batches.bayes_loss);
  data.inputs[kTrainInput] = {data.name, data.fingerprint};
  if (!valid.empty())
    data.RecordValid(data.name, Hash(std::as_bytes(std::span(valid))), batches.valid.count);
  return data;
}

}  // namespace starmoe
