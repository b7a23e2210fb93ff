#include "recipes/tasks/pretrain/scorer.h"

#include <algorithm>
#include <numeric>

#include "data/core/sample_order.h"
#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/linear.h"

namespace starmoe {
namespace {

// Lengths round up to this, so that the back ends meet few shapes.
constexpr int64_t kGranule = 8;

// One sequence of a batch. Requests that differ only in their last token share it.
struct Row {
  std::span<const int32_t> inputs;
  int64_t shared;  // The first tokens that the row before has too, if they are computed once.
  std::vector<size_t> requests;
};

struct Batch {
  std::vector<Row> rows;
  int64_t longest = 0, distinct = 0;

  int64_t padded() const { return std::ssize(rows) * RoundUp(longest, kGranule); }
};

// Sorting brings a question's choices together, so that they share its prompt. Only attention then
// sees the padding and the repeats, and it may have a few times the tokens. Without sharing, the
// longest come first: like lengths need little padding, and a lack of memory shows at once.
std::vector<Batch> PlanBatches(std::span<const ScoreRequest> requests, int64_t batch_tokens,
                               bool shares) {
  const auto inputs = [&](size_t i) {
    return std::span(requests[i].tokens).first(requests[i].tokens.size() - 1);
  };
  std::vector<size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    if (!shares && inputs(a).size() != inputs(b).size()) return inputs(a).size() > inputs(b).size();
    return std::ranges::lexicographical_compare(inputs(a), inputs(b));
  });
  std::vector<Batch> batches;
  std::span<const int32_t> last;
  for (const size_t i : order) {
    const std::span<const int32_t> own = inputs(i);
    if (!std::ranges::equal(own, last) || !requests[i].document_positions.empty()) {
      int64_t shared = shares ? std::ranges::mismatch(own, last).in1 - own.begin() : 0;
      const auto fits = [&](const Batch& batch) {
        const int64_t padded = (std::ssize(batch.rows) + 1) *
                               RoundUp(std::max(batch.longest, std::ssize(own)), kGranule);
        return padded <= (shares ? kMostRepeats : 1) * batch_tokens &&
               batch.distinct + std::ssize(own) - shared <= batch_tokens;
      };
      if (batches.empty() || !fits(batches.back())) {
        batches.emplace_back();
        shared = 0;
      }
      Batch& batch = batches.back();
      batch.rows.push_back({own, shared});
      batch.longest = std::max(batch.longest, std::ssize(own));
      batch.distinct += std::ssize(own) - shared;
      last = own;
    }
    batches.back().rows.back().requests.push_back(i);
  }
  return batches;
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
void ScoreBatch(const Model& model, const Batch& batch, std::span<const ScoreRequest> requests,
                bool shares, const Pass& pass, std::vector<double>& results) {
  Device& device = model.device();
  ModelInput input{.length_multiple = kGranule};
  const bool repays_sharing = shares && batch.distinct < batch.padded() - batch.padded() / 16;
  for (const Row& row : batch.rows) {
    input.AddSequence(row.inputs, requests[row.requests[0]].document_positions);
    if (repays_sharing) input.shared.push_back(row.shared);
  }
  const Tensor hidden = model.Forward(input, pass);
  if (!hidden) return;
  std::vector<int32_t> places, targets;
  std::vector<size_t> owners;
  for (int64_t b = 0, first = 0; b < std::ssize(batch.rows); first += input.lengths[b++]) {
    for (const size_t i : batch.rows[b].requests) {
      const auto& [tokens, scored, check_greedy, positions] = requests[i];
      for (int64_t t = std::ssize(tokens) - scored; t < std::ssize(tokens); ++t) {
        places.push_back(static_cast<int32_t>(first + t - 1));
        targets.push_back(tokens[t]);
        owners.push_back(i);
      }
      if (!check_greedy) continue;
      const Tensor own = Embed(hidden, Tensor::FromInts(device, std::span(places).last(scored)));
      results[2 * i + 1] = AreLikeliest(model.Logits(own), std::span(targets).last(scored));
    }
  }
  places.resize(RoundUp(std::ssize(places), 4 * kGranule), -1);
  targets.resize(places.size(), -1);
  const std::vector<float> losses =
      model
          .TokenLosses(Embed(hidden, Tensor::FromInts(device, places)),
                       Tensor::FromInts(device, targets))
          .ToFloats();
  for (size_t t = 0; t < owners.size(); ++t) results[2 * owners[t]] -= losses[t];
}

}  // namespace

std::vector<Score> ScoreAll(const Model& model, std::span<const ScoreRequest> requests,
                            int64_t batch_tokens, const PassOptions& options) {
  for (const ScoreRequest& request : requests) {
    STARMOE_CHECK(request.scored > 0 && request.scored < std::ssize(request.tokens));
  }
  Device& device = model.device();
  // A router that adapts or is not causal would notice that tokens are missing, and so would a
  // replay. Equal tokens in unlike documents have unlike states.
  const bool has_documents = !requests.empty() && !requests[0].document_positions.empty();
  const bool shares =
      !has_documents && options.adaptation.rate == 0 && !model.replays() && model.IsCausal();
  const std::vector<Batch> batches = PlanBatches(requests, batch_tokens, shares);
  const auto count = std::ssize(batches);
  const SampleOrder order(std::max<int64_t>(count, 1), /*shuffle=*/options.adaptation.rate > 0,
                          options.adaptation.seed);
  std::vector<double> results(2 * requests.size());
  int64_t most_tokens = 1;
  for (const Batch& batch : batches) most_tokens = std::max(most_tokens, batch.padded());
  RunPasses(model, count, most_tokens, options, [&](int64_t batch, const Pass& pass) {
    ScoreBatch(model, batches[order.At(batch)], requests, shares, pass, results);
    return true;
  });
  // Batches of so many shapes leave blocks of every size.
  device.allocator().ReleaseCache();
  results = SumOverRanks(device, std::move(results));
  std::vector<Score> scores(requests.size());
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = {results[2 * i], results[2 * i + 1] != 0};
  return scores;
}

}  // namespace starmoe
