#include "recipes/eval/scorer.h"

#include <algorithm>
#include <numeric>

#include "data/core/sample_order.h"
#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/cross_entropy.h"
#include "engine/ops/linear.h"

namespace starmoe {
namespace {

// Lengths round up to this, so that the back ends meet few shapes.
constexpr int64_t kGranule = 8;

// One sequence of a batch. Requests that differ only in their last token share it.
struct Row {
  std::span<const int32_t> inputs;
  std::vector<size_t> requests;
};

using Batch = std::vector<Row>;

// Longest first: like lengths need little padding, and a lack of memory shows at once.
std::vector<Batch> PlanBatches(std::span<const ScoreRequest> requests, int64_t batch_tokens) {
  const auto inputs = [&](size_t i) {
    return std::span(requests[i].tokens).first(requests[i].tokens.size() - 1);
  };
  std::vector<size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    if (inputs(a).size() != inputs(b).size()) return inputs(a).size() > inputs(b).size();
    return std::ranges::lexicographical_compare(inputs(a), inputs(b));
  });
  std::vector<Batch> batches;
  int64_t room = 0;
  for (const size_t i : order) {
    if (batches.empty() || !std::ranges::equal(inputs(i), batches.back().back().inputs)) {
      if (room == 0) {
        batches.emplace_back();
        room = std::max<int64_t>(1, batch_tokens / RoundUp(std::ssize(inputs(i)), kGranule));
      }
      batches.back().push_back({inputs(i)});
      --room;
    }
    batches.back().back().requests.push_back(i);
  }
  return batches;
}

// [rows * their padded length, D]
Tensor HiddenStates(const Llama& model, const Batch& batch, RouteDriver driver) {
  const int64_t rows_each = RoundUp(std::ssize(batch.front().inputs), kGranule);
  std::vector<int32_t> ids(batch.size() * rows_each);
  std::vector<int64_t> lengths;
  for (const Row& row : batch) {
    std::ranges::copy(row.inputs, &ids[lengths.size() * rows_each]);
    lengths.push_back(std::ssize(row.inputs));
  }
  return model.Forward({model.device(), ids, rows_each, lengths}, {driver});
}

bool AreLikeliest(const Tensor& logits, std::span<const int32_t> targets) {
  const std::vector<float> values = logits.ToFloats();
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto row = std::span(values).subspan(i * logits.cols(), logits.cols());
    if (std::ranges::max_element(row) - row.begin() != targets[i]) return false;
  }
  return true;
}

// `results` has, for each request, its log-probability and then whether it is greedy. Only the
// scored positions go through the head.
void ScoreBatch(const Llama& model, const Batch& batch, std::span<const ScoreRequest> requests,
                double adaptation_rate, std::vector<double>& results) {
  Device& device = model.device();
  const Tensor hidden =
      HiddenStates(model, batch, RouteDriver::ForAdaptation(adaptation_rate, /*counts=*/true));
  const int64_t rows_each = hidden.rows() / std::ssize(batch);
  std::vector<int32_t> places, targets;
  std::vector<size_t> owners;
  for (int64_t b = 0; b < std::ssize(batch); ++b) {
    for (const size_t i : batch[b].requests) {
      const auto& [tokens, scored, check_greedy] = requests[i];
      for (int64_t t = std::ssize(tokens) - scored; t < std::ssize(tokens); ++t) {
        places.push_back(static_cast<int32_t>(b * rows_each + t - 1));
        targets.push_back(tokens[t]);
        owners.push_back(i);
      }
      if (!check_greedy) continue;
      const Tensor own = Embed(hidden, Tensor::FromInts(device, std::span(places).last(scored)));
      results[2 * i + 1] = AreLikeliest(Linear(own, model.head()), std::span(targets).last(scored));
    }
  }
  places.resize(RoundUp(std::ssize(places), 4 * kGranule), -1);
  targets.resize(places.size(), -1);
  const std::vector<float> losses =
      LinearCrossEntropy(Embed(hidden, Tensor::FromInts(device, places)), model.head(),
                         Tensor::FromInts(device, targets), /*objective_weight=*/0)
          .ToFloats();
  for (size_t t = 0; t < owners.size(); ++t) results[2 * owners[t]] -= losses[t];
}

}  // namespace

std::vector<Score> ScoreAll(const Llama& model, std::span<const ScoreRequest> requests,
                            const ScoringOptions& options) {
  for (const ScoreRequest& request : requests) {
    STARMOE_CHECK(request.scored > 0 && request.scored < std::ssize(request.tokens));
  }
  Device& device = model.device();
  const std::vector<Batch> batches = PlanBatches(requests, options.batch_tokens);
  const auto count = std::ssize(batches);
  const double rate = options.adaptation.rate;
  const SampleOrder order(std::max<int64_t>(count, 1), /*shuffle=*/rate > 0,
                          options.adaptation.seed);
  std::vector<double> results(2 * requests.size());
  for (int64_t round = 0; round < count; round += device.mesh().ranks) {
    device.communicator().NoteProgress();
    if (options.progress) options.progress(static_cast<double>(round) / static_cast<double>(count));
    if (const int64_t own = round + device.mesh().rank; own < count) {
      ScoreBatch(model, batches[order.At(own)], requests, rate, results);
    } else {
      // Others need this rank's experts.
      HiddenStates(model, {{batches[0][0].inputs.first(1)}},
                   RouteDriver::ForAdaptation(rate, /*counts=*/false));
    }
  }
  // Batches of so many shapes leave blocks of every size.
  device.allocator().ReleaseCache();
  results = SumOverRanks(device, std::move(results));
  std::vector<Score> scores(requests.size());
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = {results[2 * i], results[2 * i + 1] != 0};
  return scores;
}

}  // namespace starmoe
