// The keys and values are packed once. A strip of queries is then scored against a block of keys,
// and its weights are used while they are still in L1. A strip stops at the last key that it sees,
// and a tile of strips starts near its first.

#include "engine/cpu/head_attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/head_attention.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/dropout-inl.h"
#include "engine/cpu/patch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// Both are whole strips, and a block is also whole panels.
constexpr int64_t kQueryTile = 96, kKeyBlock = 384;
constexpr int64_t kScoreStep = kKeyBlock + kLine;  // From one query's scores to the next's.

using HeadPanels = Panels<kColumns>;

// Room for `rows` sums of this width, in whole strips and vectors.
View SumsOf(int64_t rows, int64_t cols, Scratch& scratch) {
  return scratch.Matrix(DType::kF32, RoundUp(rows, kRows), RoundUp(cols, kLanes));
}

// Sets the first `hidden` scores, and those from `visible` to `count`, to minus infinity. Returns
// the largest, which is finite even if all are masked.
HWY_INLINE float MaskAndFindLargest(float* scores, int64_t hidden, int64_t visible, int64_t count) {
  std::fill_n(scores, hidden, -INFINITY);
  Vector largest = Splat(-FLT_MAX);
  int64_t i = 0;
  for (; i + kLanes <= visible; i += kLanes) largest = hn::Max(largest, LoadWhole(scores + i));
  for (; i < count; i += kLanes) {
    const auto seen = hn::FirstN(Floats(), std::max<int64_t>(visible - i, 0));
    const Vector masked = hn::IfThenElse(seen, LoadWhole(scores + i), Splat(-INFINITY));
    StoreWhole(masked, scores + i);
    largest = hn::Max(largest, masked);
  }
  return MaxOf(largest);
}

// Writes one query's results from its weighted sum of values, and the weights' total, which is
// relative to the score `largest`.
template <typename T>
HWY_INLINE void FinishQuery(const QueryHead& head, int64_t row, const float* sums, float largest,
                            float total) {
  float share = 1 / total, log_sum_exp = largest + std::log(total);
  if (head.sink != nullptr) {
    const float log_share = Apply(UnaryOp::kLogSigmoid, log_sum_exp - *head.sink);
    share *= std::exp(log_share);
    log_sum_exp -= log_share;
  }
  ScaleRow(sums, share, head.out.Row<T>(row), head.out.cols);
  head.log_sum_exp[row] = log_sum_exp;
}

template <Instruction kInstruction>
class HeadAttention {
 public:
  HeadAttention(const KeyHead& keys, const AttentionMask& mask, int64_t queries)
      : keys_(keys),
        mask_(mask),
        queries_(queries),
        dim_(keys.k.cols),
        value_dim_(keys.v.cols),
        scale_(mask.scale) {}

  void Forward(const QueryHead& head) const {
    thread_local Scratch k_memory, v_memory, q_memory, sum_memory;
    const HeadPanels k = PackedTransposed(keys_.k, k_memory), v = Packed(keys_.v, v_memory);
    for (int64_t first = 0; first < queries_; first += kQueryTile) {
      const int64_t rows = std::min(kQueryTile, queries_ - first);
      const View q = Padded(head.q.Rows(first, rows), q_memory),
                 sums = SumsOf(rows, value_dim_, sum_memory);
      float largest[kQueryTile], total[kQueryTile];
      ForEachStrip(
          first, rows,
          [&](const Span& span) HWY_ATTR {
            const int64_t r = span.query - first;
            AttendStrip(span, StripOf(q, r), k, v, sums.Rows(r, kRows), largest + r, total + r);
          },
          [](int64_t, int64_t) {});
      WithElement(head.out.dtype, [&]<typename T>() HWY_ATTR {
        for (int64_t r = 0; r < rows; ++r) {
          FinishQuery<T>(head, first + r, sums.Row<float>(r), scale_ * largest[r], total[r]);
        }
      });
    }
  }

  void Backward(std::span<const QueryHead> heads) const {
    thread_local Scratch k_memory, v_memory, k_rows_memory, d_k_memory, d_v_memory;
    // A strip of keys may start at any row, so there is room for one more.
    const int64_t count = keys_.k.rows, room = count + kRows;
    const PackedKeys packed = {PackedTransposed(keys_.k, k_memory),
                               PackedTransposed(keys_.v, v_memory), Packed(keys_.k, k_rows_memory),
                               SumsOf(room, dim_, d_k_memory),
                               SumsOf(room, value_dim_, d_v_memory)};
    ZeroTile(packed.d_k);
    ZeroTile(packed.d_v);
    for (const QueryHead& head : heads) {
      for (int64_t first = 0; first < queries_; first += kQueryTile) {
        TileBackward(head, first, std::min(kQueryTile, queries_ - first), packed);
      }
    }
    CopyTile(packed.d_k.Rows(0, count).Columns(0, dim_), keys_.d_k);
    CopyTile(packed.d_v.Rows(0, count).Columns(0, value_dim_), keys_.d_v);
  }

 private:
  using Format = FormatOf<kInstruction>;
  using Element = typename Format::Element;
  static constexpr int64_t kPerWord = Format::kPerWord;
  static constexpr DType kType = kPerWord == 1 ? DType::kF32 : DType::kBF16;

  // `rows` queries from `query` on, and the `count` keys from `key` on that the last of them sees.
  struct Span {
    int64_t query, rows, key, count;
    Write write;  // kReplace in the first block of keys that the queries meet.
  };

  struct PackedKeys {
    HeadPanels k_transposed, v_transposed, k;
    View d_k, d_v;
  };

  static int64_t WordsOf(int64_t depth) { return CeilDiv(depth, kPerWord); }

  // A copy in the format's type, with zeros up to whole strips and words.
  static View Padded(View x, Scratch& scratch) {
    const View padded = scratch.Matrix(kType, RoundUp(x.rows, kRows), RoundUp(x.cols, kPerWord));
    ZeroTile(padded.cols > x.cols ? padded : padded.Rows(x.rows, padded.rows - x.rows));
    CopyTile(x, padded.Rows(0, x.rows).Columns(0, x.cols));
    return padded;
  }

  static Strip StripOf(View padded, int64_t row) {
    return {reinterpret_cast<const float*>(padded.Row<Element>(row)), padded.stride / kPerWord, 1};
  }

  static View InFormat(View x) {
    thread_local Scratch scratch;
    return x.dtype == kType ? x : Padded(x, scratch).Rows(0, x.rows);
  }

  static HeadPanels PanelsFor(int64_t depth, int64_t cols, Scratch& scratch) {
    const int64_t words = WordsOf(depth);
    return {
        scratch.Matrix(DType::kF32, CeilDiv(cols, kColumns), HeadPanels::Step(words)).Row<float>(),
        nullptr, words};
  }

  static HeadPanels Packed(View x, Scratch& scratch) {
    const HeadPanels panels = PanelsFor(x.rows, x.cols, scratch);
    Format::Across(InFormat(x), panels);
    return panels;
  }

  static HeadPanels PackedTransposed(View x, Scratch& scratch) {
    const HeadPanels panels = PanelsFor(x.cols, x.rows, scratch);
    PackTransposed<Format>(InFormat(x), panels);
    return panels;
  }

  // Writes a strip of `c`, in whole vectors. B starts at `b`, in panels that are `panel_step`
  // apart.
  static HWY_NOINLINE void Multiply(Strip a, const float* b, int64_t panel_step, int64_t words,
                                    int64_t cols, float* c, int64_t stride, Write write) {
    for (; cols > 0; cols -= kColumns, b += panel_step, c += kColumns) {
      WithVectorsFor(cols, [&]<int64_t kUsed>() HWY_ATTR {
        Patch<kUsed> patch;
        patch.Clear();
        Strip strip = a;
        const float* panel = b;
        patch.template Add<kInstruction>(strip, panel, words);
        if (write == Write::kAdd) patch.AddFrom(c, stride);
        patch.StoreTo(c, stride);
      });
    }
  }

  // scores[kRows, span.count] = a x^T, for the span's keys of x.
  void Score(Strip a, HeadPanels x, const Span& span, float* scores) const {
    Multiply(a, x.At(0, span.key), x.step(), x.depth, span.count, scores, kScoreStep,
             Write::kReplace);
  }

  // sums[kRows, dim] gets the `count` rows of x from `first` on, weighted by `a`.
  void Weigh(Strip a, HeadPanels x, int64_t first, int64_t count, View sums, Write write) const {
    Multiply(a, x.At(first / kPerWord, 0), x.step(), WordsOf(count), sums.cols, sums.Row<float>(),
             sums.stride, write);
  }

  int64_t KeysSeenBy(int64_t query) const {
    return keys_.k.rows - (mask_.causal ? queries_ - 1 - query : 0);
  }

  int64_t FirstKeyOf(int64_t query) const {
    return mask_.first_keys != nullptr ? mask_.first_keys[query] : 0;
  }

  // Query r sees the span's keys from the first of these counts up to the second.
  int64_t HiddenIn(const Span& span, int64_t r) const {
    return r < span.rows ? std::clamp<int64_t>(FirstKeyOf(span.query + r) - span.key, 0, span.count)
                         : 0;
  }
  int64_t VisibleIn(const Span& span, int64_t r) const {
    return r < span.rows ? std::clamp<int64_t>(KeysSeenBy(span.query + r) - span.key, 0, span.count)
                         : 0;
  }

  RowDropout DropoutOf(const Span& span, int64_t r) const {
    return {mask_.dropout, mask_.first_row + span.query + std::min(r, span.rows - 1), mask_.head,
            mask_.heads};
  }

  // For each block of keys, calls strip(span) for the tile's strips that see any of them, and then
  // block(first key, count).
  template <typename OfStrip, typename OfBlock>
  void ForEachStrip(int64_t first, int64_t rows, const OfStrip& strip, const OfBlock& block) const {
    const int64_t start = FirstKeyOf(first) / kColumns * kColumns,
                  seen = KeysSeenBy(first + rows - 1);
    for (int64_t key = start; key < seen; key += kKeyBlock) {
      for (int64_t query = first; query < first + rows; query += kRows) {
        const int64_t own = std::min(kRows, first + rows - query);
        const int64_t count = std::min(kKeyBlock, KeysSeenBy(query + own - 1) - key);
        if (count > 0)
          strip(Span{query, own, key, count, key == start ? Write::kReplace : Write::kAdd});
      }
      block(key, std::min(kKeyBlock, seen - key));
    }
  }

  // The online softmax rescales what it has summed whenever a larger score turns up.
  void AttendStrip(const Span& span, Strip q, HeadPanels k, HeadPanels v, View sums, float* largest,
                   float* total) const {
    HWY_ALIGN float scores[kRows * kScoreStep];
    HWY_ALIGN Element weights[kRows * kScoreStep];
    Score(q, k, span, scores);
    for (int64_t r = 0; r < span.rows; ++r) {
      const float best = MaskAndFindLargest(scores + r * kScoreStep, HiddenIn(span, r),
                                            VisibleIn(span, r), span.count);
      if (span.write == Write::kReplace) {
        largest[r] = best;
        total[r] = 0;
      } else if (best > largest[r]) {
        const float shrink = std::exp(scale_ * (largest[r] - best));
        ScaleRow(sums.Row<float>(r), shrink, sums.Row<float>(r), sums.cols);
        total[r] *= shrink;
        largest[r] = best;
      }
    }
    for (int64_t r = 0; r < span.rows; ++r) {
      const RowDropout drop = DropoutOf(span, r);
      const Vector shift = Splat(largest[r]), scale = Splat(scale_);
      Vector sum = Splat(0);
      for (int64_t i = 0, at = r * kScoreStep; i < span.count; i += kLanes, at += kLanes) {
        const Vector p = ExpOfNonPositive(hn::Mul(hn::Sub(LoadWhole(scores + at), shift), scale));
        sum = hn::Add(sum, p);
        Format::StoreAlong(drop(p, span.key + i), weights + at);
      }
      total[r] += SumOf(sum);
    }
    std::fill(weights + span.rows * kScoreStep, weights + kRows * kScoreStep, Element{});
    Weigh({reinterpret_cast<const float*>(weights), kScoreStep / kPerWord, 1}, v, span.key,
          span.count, sums, span.write);
  }

  // One strip's scores, and the gradients of its weights.
  struct StripScores {
    HWY_ALIGN float scores[kRows * kScoreStep], d_weights[kRows * kScoreStep];
    HWY_ALIGN Element d_scores[kRows * kScoreStep];
  };

  // Rebuilds the weights from log_sum_exp, and finds the scores' gradient. Both also go to words
  // that join neighbouring queries, with zeros for a strip's worth of keys beyond those seen.
  void WeighBackward(const Span& span, StripScores& strip, const float* log_sum_exp,
                     const float* out_dot_gradient, float* weight_words,
                     float* d_score_words) const {
    const Vector scale = Splat(scale_);
    const int64_t end = std::min(kKeyBlock, span.count + kRows);
    for (int64_t first = 0; first < kRows; first += kPerWord) {
      const int64_t last = first + kPerWord - 1;
      const RowDropout drops[] = {DropoutOf(span, first), DropoutOf(span, last)};
      const int64_t hidden[] = {HiddenIn(span, first), HiddenIn(span, last)};
      const int64_t visible[] = {VisibleIn(span, first), VisibleIn(span, last)};
      for (int64_t i = 0; i < end; i += kLanes) {
        Vector weights[kPerWord], d_scores[kPerWord];
#pragma GCC unroll 2
        for (int64_t j = 0; j < kPerWord; ++j) {
          const int64_t r = std::min(first + j, span.rows - 1), at = (first + j) * kScoreStep + i;
          auto seen = hn::FirstN(Floats(), std::clamp<int64_t>(visible[j] - i, 0, kLanes));
          if (HWY_UNLIKELY(i < hidden[j])) {
            seen = hn::AndNot(hn::FirstN(Floats(), std::min(hidden[j] - i, kLanes)), seen);
          }
          // With enormous scores, the rounding of log_sum_exp alone could make a weight overflow.
          const Vector log_p =
              hn::MulSub(LoadWhole(strip.scores + at), scale, Splat(log_sum_exp[r]));
          const Vector p = ExpOfNonPositive(hn::Min(log_p, Splat(0)));
          const Vector weight = drops[j](p, span.key + i),
                       pull = hn::Mul(p, Splat(out_dot_gradient[r]));
          weights[j] = hn::IfThenElseZero(seen, weight);
          d_scores[j] = hn::IfThenElseZero(
              seen, hn::Mul(hn::MulSub(weight, LoadWhole(strip.d_weights + at), pull), scale));
          Format::StoreAlong(d_scores[j], strip.d_scores + at);
        }
        StoreWhole(Format::Joined(weights), weight_words + first / kPerWord * kScoreStep + i);
        StoreWhole(Format::Joined(d_scores), d_score_words + first / kPerWord * kScoreStep + i);
      }
    }
  }

  // Writes the queries' gradient, and adds to those of the keys and values.
  void TileBackward(const QueryHead& head, int64_t first, int64_t rows,
                    const PackedKeys& keys) const {
    thread_local Scratch q_memory, d_out_memory, q_panel_memory, d_out_panel_memory, d_q_memory,
        word_memory;
    const View q = Padded(head.q.Rows(first, rows), q_memory);
    const View d_out = Padded(head.d_out.Rows(first, rows), d_out_memory);
    const HeadPanels q_panels = Packed(q, q_panel_memory),
                     d_out_panels = Packed(d_out, d_out_panel_memory);
    const View d_q = SumsOf(rows, dim_, d_q_memory);
    const View words = word_memory.Matrix(DType::kF32, 2 * kQueryTile / kPerWord, kScoreStep);
    const View weights = words.Rows(0, words.rows / 2),
               d_scores = words.Rows(words.rows / 2, words.rows / 2);
    float out_dot_gradient[kQueryTile];
    WithElement(head.out.dtype, [&]<typename T>() HWY_ATTR {
      for (int64_t r = 0; r < rows; ++r) {
        out_dot_gradient[r] =
            Dot(head.out.Row<T>(first + r), head.d_out.Row<T>(first + r), value_dim_);
      }
    });
    const auto of_strip = [&](const Span& span) HWY_ATTR {
      const int64_t r = span.query - first;
      StripScores strip;
      Score(StripOf(q, r), keys.k_transposed, span, strip.scores);
      Score(StripOf(d_out, r), keys.v_transposed, span, strip.d_weights);
      WeighBackward(span, strip, head.log_sum_exp + span.query, out_dot_gradient + r,
                    weights.Row<float>(r / kPerWord), d_scores.Row<float>(r / kPerWord));
      Weigh({reinterpret_cast<const float*>(strip.d_scores), kScoreStep / kPerWord, 1}, keys.k,
            span.key, span.count, d_q.Rows(r, kRows), span.write);
    };
    const auto of_block = [&](int64_t key, int64_t count) HWY_ATTR {
      for (int64_t j = 0; j < count; j += kRows) {
        // The tile's queries before this word see none of the strip's keys.
        const int64_t word = std::max<int64_t>(0, key + j + 1 - KeysSeenBy(first)) / kPerWord;
        const auto add = [&](View factors, HeadPanels x, View sums) HWY_ATTR {
          Weigh({factors.Row<float>(word) + j, 1, kScoreStep}, x, word * kPerWord,
                rows - word * kPerWord, sums.Rows(key + j, kRows), Write::kAdd);
        };
        add(weights, d_out_panels, keys.d_v);
        add(d_scores, q_panels, keys.d_k);
      }
    };
    ForEachStrip(first, rows, of_strip, of_block);
    CopyTile(d_q.Rows(0, rows).Columns(0, dim_), head.d_q.Rows(first, rows));
  }

  const KeyHead& keys_;
  const AttentionMask& mask_;
  int64_t queries_, dim_, value_dim_;
  float scale_;
};

// Calls body(attention), which multiplies bf16 itself where that is faster than widening it.
template <typename Body>
void WithAttention(const QueryHead& head, const KeyHead& keys, const AttentionMask& mask,
                   const Body& body) {
  constexpr Instruction kNarrow =
      kCompiled<Instruction::kBf16Dot> ? Instruction::kBf16Dot : Instruction::kFma;
  if (IsBf16Float(head.q.dtype) && HasFastBf16Dot())
    return body(HeadAttention<kNarrow>(keys, mask, head.q.rows));
  body(HeadAttention<Instruction::kFma>(keys, mask, head.q.rows));
}

// In generation one query sees each key once, so packing them would cost more than using them.
template <typename T>
void AttendOneQuery(const QueryHead& head, const KeyHead& keys, const AttentionMask& mask) {
  thread_local Scratch scratch;
  const int64_t first = mask.first_keys != nullptr ? *mask.first_keys : 0,
                count = keys.k.rows - first;
  const View k = keys.k.Rows(first, count), v = keys.v.Rows(first, count);
  float *sums = scratch.Matrix(DType::kF32, 1, v.cols + count).Row<float>(),
        *weights = sums + v.cols;
  for (int64_t j = 0; j < count; ++j) weights[j] = Dot(head.q.Row<T>(), k.Row<T>(j), k.cols);
  const float largest = RowMax(weights, count);
  const float total = ExpRow(weights, mask.scale, largest, weights, count);
  std::fill_n(sums, v.cols, 0.0F);
  for (int64_t j = 0; j < count; ++j) AddScaledRow(v.Row<T>(j), weights[j], sums, v.cols);
  FinishQuery<T>(head, 0, sums, mask.scale * largest, total);
}

void Attend(const QueryHead& head, const KeyHead& keys, const AttentionMask& mask) {
  if (head.q.rows == 1 && mask.causal) {
    return WithElement(head.q.dtype,
                       [&]<typename T>() HWY_ATTR { AttendOneQuery<T>(head, keys, mask); });
  }
  WithAttention(head, keys, mask, [&](const auto& attention) HWY_ATTR { attention.Forward(head); });
}

void AttendBackward(std::span<const QueryHead> heads, const KeyHead& keys,
                    const AttentionMask& mask) {
  WithAttention(heads.front(), keys, mask,
                [&](const auto& attention) HWY_ATTR { attention.Backward(heads); });
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(Attend);
HWY_EXPORT(AttendBackward);

void AttendHead(const QueryHead& queries, const KeyHead& keys, const AttentionMask& mask) {
  HWY_DYNAMIC_DISPATCH(Attend)(queries, keys, mask);
}

void AttendHeadsBackward(std::span<const QueryHead> heads, const KeyHead& keys,
                         const AttentionMask& mask) {
  HWY_DYNAMIC_DISPATCH(AttendBackward)(heads, keys, mask);
}

}  // namespace starmoe::cpu
#endif
