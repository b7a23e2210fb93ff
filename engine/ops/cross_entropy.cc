#include "engine/ops/cross_entropy.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

int64_t ChunkRows(const Backend& backend, int64_t tokens, int64_t classes) {
  // With fewer rows, passing over the head's gradient for each chunk would cost more than it saves.
  constexpr int64_t kLeastRows = 512;
  const int64_t most = std::max(kLeastRows, backend.LogitChunkElements() / classes);
  return std::min(tokens, RoundUp(CeilDiv(tokens, CeilDiv(tokens, most)), 64));
}

}  // namespace

Tensor LinearCrossEntropy(const Tensor& x, const Tensor& head, const Tensor& targets,
                          float objective_weight) {
  const int64_t tokens = x.rows();
  STARMOE_CHECK(tokens > 0 && x.cols() == head.cols() && x.dtype() == head.dtype() &&
                    targets.shape() == Shape{tokens} && targets.dtype() == DType::kI32,
                "{} by a head of {} against {}", ToString(x.shape()), ToString(head.shape()),
                ToString(targets.shape()));
  Backend& backend = x.backend();
  Tape* tape = objective_weight != 0 ? Tape::Current() : nullptr;
  const int64_t chunk = ChunkRows(backend, tokens, head.rows());
  const Tensor buffer = Tensor::Empty(x.device(), {chunk, head.rows()}, x.dtype());
  const Tensor d_x = tape != nullptr && x.gradient() ? x.EmptyLike() : Tensor();
  Tensor losses = Tensor::Empty(x.device(), {tokens});

  for (int64_t first = 0; first < tokens; first += chunk) {
    const int64_t rows = std::min(chunk, tokens - first);
    const View inputs = x.view().Rows(first, rows), logits = buffer.view().Rows(0, rows);
    backend.gemm().Gemm(inputs, Transposed::kNo, head.view(), Transposed::kYes, logits,
                        Write::kReplace);
    backend.loss().CrossEntropy(logits, targets.Slice(first, {rows}).view(),
                                tape != nullptr ? objective_weight : 0,
                                losses.Slice(first, {rows}).view());
    if (d_x) {
      backend.gemm().Gemm(logits, Transposed::kNo, head.view(), Transposed::kNo,
                          d_x.view().Rows(first, rows), Write::kReplace);
    }
    if (tape != nullptr && head.gradient()) {
      const Gradient::Slot d_head = head.gradient()->Open();
      backend.gemm().Gemm(logits, Transposed::kYes, inputs, Transposed::kNo, d_head.view,
                          d_head.write);
    }
  }
  NoteUse(x.gradient());
  NoteUse(head.gradient());
  if (d_x) tape->Push([to = x.gradient(), d_x] { to->Add(d_x); });
  return losses;
}

}  // namespace starmoe
