#include "engine/ops/cross_entropy.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

constexpr int64_t kAlignment = 64;

int64_t ChunkRows(const Backend& backend, int64_t tokens, const Tensor& head, bool trains) {
  // Each chunk packs the head again, and passes over its gradient. So a chunk is about as large as
  // that gradient, within limits, though it then outgrows a CPU's cache.
  const int64_t wanted =
      std::min({3 * head.cols(), int64_t{2048}, (int64_t{1} << 27) / head.rows()});
  const int64_t least = std::max<int64_t>(512, trains ? wanted : 0);
  const int64_t most = std::max(least, backend.LogitChunkElements() / head.rows());
  return std::min(tokens, RoundUp(CeilDiv(tokens, CeilDiv(tokens, most)), kAlignment));
}

// A run of the head's rows.
struct Classes {
  int64_t first, count;
};

// A GPU's fastest matmuls need sizes that are multiples of 8. So the last few classes of an odd
// vocabulary are multiplied apart. They come first, since their sum is rounded before the rest is
// added.
absl::InlinedVector<Classes, 2> PartsOfHead(const Tensor& head) {
  const int64_t all = head.rows(), aligned = all / kAlignment * kAlignment;
  if (all % 8 == 0 || aligned == 0 || !head.device().fusions().aligned_head) return {{0, all}};
  return {{aligned, all - aligned}, {0, aligned}};
}

}  // namespace

Tensor LinearCrossEntropy(const Tensor& x, const Tensor& head, const Tensor& targets,
                          float objective_weight, float cap) {
  const int64_t tokens = x.rows();
  STARMOE_CHECK(tokens > 0 && x.cols() == head.cols() && x.dtype() == head.dtype() &&
                    targets.shape() == Shape{tokens} && targets.dtype() == DType::kI32,
                "{} by a head of {} against {}", ToString(x.shape()), ToString(head.shape()),
                ToString(targets.shape()));
  Backend& backend = x.backend();
  GemmKernels& gemm = backend.gemm(head.products());
  Tape* tape = objective_weight != 0 ? Tape::Current() : nullptr;
  const int64_t chunk = ChunkRows(backend, tokens, head, tape != nullptr && head.gradient());
  const auto parts = PartsOfHead(head);
  // An odd number of such units also keeps the rows from all falling in a few sets of a CPU's
  // cache.
  const int64_t units = CeilDiv(head.rows(), kAlignment) | 1;
  const int64_t stride = x.device().fusions().aligned_head ? units * kAlignment : head.rows();
  const Tensor buffer = Tensor::Empty(x.device(), {chunk, stride}, x.dtype());
  const Tensor d_x = tape != nullptr && x.gradient() ? x.EmptyLike() : Tensor();
  Tensor losses = Tensor::Empty(x.device(), {tokens});

  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t rows = std::min(chunk, tokens - first);
    const View inputs = x.view().Rows(first, rows);
    const View logits = buffer.view().Rows(0, rows).Columns(0, head.rows());
    for (const auto [from, count] : parts) {
      gemm.Gemm(inputs, Transposed::kNo, head.view().Rows(from, count), Transposed::kYes,
                logits.Columns(from, count), Write::kReplace);
    }
    backend.loss().CrossEntropy(logits, cap, targets.Slice(first, {rows}).view(),
                                tape != nullptr ? objective_weight : 0,
                                losses.Slice(first, {rows}).view());
    const Gradient::Slot d_head =
        tape != nullptr && head.gradient() ? head.gradient()->Open() : Gradient::Slot{};
    for (Write write = Write::kReplace; const auto [from, count] : parts) {
      const View d_logits = logits.Columns(from, count);
      if (d_x) {
        gemm.Gemm(d_logits, Transposed::kNo, head.view().Rows(from, count), Transposed::kNo,
                  d_x.view().Rows(first, rows), std::exchange(write, Write::kAdd));
      }
      if (d_head.view) {
        gemm.Gemm(d_logits, Transposed::kYes, inputs, Transposed::kNo,
                  d_head.view.Rows(from, count), d_head.write);
      }
    }
  }
  NoteUse(x.gradient());
  NoteUse(head.gradient());
  if (d_x) tape->Push([to = x.gradient(), d_x] { to->Add(d_x); });
  return losses;
}

}  // namespace starmoe
