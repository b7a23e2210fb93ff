// C[m,n] = A[m,k] B[k,n] in Goto's way. A block of B is copied into panels that stay in L2. A strip
// of A is copied to L1 and meets each panel in turn, with their patch of C held in registers.

#include "engine/cpu/packed_product.h"

#include <algorithm>
#include <cstring>

#include "engine/base/portable.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/packed_product.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// A patch takes three quarters of the registers, of which AVX-512 has 32 and the others 16.
constexpr int64_t kRows = 6;
constexpr int64_t kVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kColumns = kVectors * kLanes;

constexpr int64_t kDepth = 256;  // Of a block.
constexpr int64_t kPanels = 8;   // In a block.
constexpr int64_t kLine = 16;    // Floats in a cache line.

// A panel is [kDepth,kColumns]. A line between panels puts their rows in different cache sets.
constexpr int64_t kPanelStep = kDepth * kColumns + kLine;
constexpr int64_t kRowsAhead = 4;  // How early a panel's row is fetched from L2.

// A strip keeps the orientation of A, so that copying it needs no shuffles.
template <Transposed kForm>
struct Strip {
  static constexpr int64_t kRowStep = kForm == Transposed::kYes ? 1 : kDepth + kLine;
  static constexpr int64_t kDepthStep = kForm == Transposed::kYes ? kRows : 1;

  // Rows past the end of `a` are zeros.
  void CopyFrom(View a) {
    const int64_t rows = kForm == Transposed::kYes ? a.cols : a.rows;
    if (rows < kRows) std::ranges::fill(values, 0.0F);
    for (int64_t r = 0; r < a.rows; ++r) {
      float* to = values + r * std::max(kRowStep, kDepthStep);
      if (kForm == Transposed::kYes && rows == kRows) {
        std::memcpy(to, a.Row<float>(r), kRows * sizeof(float));  // A known size needs no call.
      } else {
        std::memcpy(to, a.Row<float>(r), a.cols * sizeof(float));
      }
    }
  }

  HWY_ALIGN float values[kRows * (kDepth + kLine)];
};

// Taking the even lanes and then the odd ones rotates the bits of each element's index by one.
HWY_INLINE void Transpose([[maybe_unused]] Vector (&square)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t done = 1; done < kLanes; done *= 2) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(Floats(), square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(Floats(), square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
#endif
}

// Where column `column` of a block starts.
HWY_INLINE float* ColumnOf(float* panels, int64_t column) {
  return panels + column / kColumns * kPanelStep + column % kColumns;
}

void CopyBlock(View b, float* panels) {
  for (int64_t k = 0; k < b.rows; ++k) {
    const float* row = b.Row<float>(k);
    const float* later = b.Row<float>(std::min(k + 2, b.rows - 1));
    for (int64_t j = 0; j < RoundUp(b.cols, kColumns); j += kLanes) {
      if (j < b.cols) __builtin_prefetch(later + j, 0, 2);
      StoreWhole(j < b.cols ? Load(row + j, b.cols - j) : Splat(0),
                 ColumnOf(panels, j) + k * kColumns);
    }
  }
}

void CopyTransposedBlock(View b, float* panels) {
  for (int64_t j = 0; j < RoundUp(b.rows, kColumns); j += kLanes) {
    for (int64_t k = 0; k < b.cols; k += kLanes) {
      Vector square[kLanes];
      if (j + kLanes <= b.rows && k + kLanes <= b.cols) {
#pragma GCC unroll 16
        for (int64_t i = 0; i < kLanes; ++i) square[i] = LoadWhole(b.Row<float>(j + i) + k);
      } else {
        for (int64_t i = 0; i < kLanes; ++i) {
          square[i] = j + i < b.rows ? Load(b.Row<float>(j + i) + k, b.cols - k) : Splat(0);
        }
      }
      Transpose(square);
      float* to = ColumnOf(panels, j) + k * kColumns;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) StoreWhole(square[i], to + i * kColumns);
    }
  }
}

// Cache lines to fetch while the arithmetic runs.
struct Lines {
  const float* first = nullptr;
  int64_t step = 0, count = 0;
};

// A panel's share of the next strip. The processor's own prefetcher finds the rest.
Lines ShareOf(View strip, Transposed form, int64_t panel) {
  if (strip.size() == 0) return {};
  if (form == Transposed::kNo) {
    if (panel >= strip.rows) return {};
    return {strip.Row<float>(panel), kLine, CeilDiv(strip.cols, kLine)};
  }
  const int64_t each = kDepth / kLine, first = panel * each;
  if (first >= strip.rows) return {};
  return {strip.Row<float>(first) + strip.cols - 1, strip.stride,
          std::min(each, strip.rows - first)};
}

template <Transposed kForm>
HWY_NOINLINE void MultiplyPatch(const Strip<kForm>& strip, const float* panel, int64_t depth,
                                const View& c, Write write, const Lines& ahead) {
  Vector sums[kRows * kVectors];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = Splat(0);
  const float* a = strip.values;
  for (int64_t part = 0; part * kLine < depth; ++part) {
    // A few at a time: a burst would fill the queue of misses, and stall the loads below.
    if (part < ahead.count) __builtin_prefetch(ahead.first + part * ahead.step, 0, 2);
    if (part < c.rows) {
      for (int64_t j = 0; j < c.cols; j += kLine) __builtin_prefetch(c.Row<float>(part) + j, 1, 2);
    }
    for (int64_t k = std::min(kLine, depth - part * kLine); k > 0; --k) {
      Vector b[kVectors];
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) {
        b[v] = LoadWhole(panel + v * kLanes);
        __builtin_prefetch(panel + kRowsAhead * kColumns + v * kLanes);
      }
#pragma GCC unroll 16
      for (int64_t r = 0; r < kRows; ++r) {
        const Vector factor = Splat(a[r * Strip<kForm>::kRowStep]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r * kVectors + v] = hn::MulAdd(factor, b[v], sums[r * kVectors + v]);
        }
      }
      a += Strip<kForm>::kDepthStep;
      panel += kColumns;
    }
  }
  if (c.rows == kRows && c.cols == kColumns) {
    float* const first = c.Row<float>(0);
    const int64_t stride = c.stride;
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      float* to = first + i / kVectors * stride + i % kVectors * kLanes;
      StoreWhole(write == Write::kAdd ? hn::Add(sums[i], LoadWhole(to)) : sums[i], to);
    }
    return;
  }
  float patch[kRows * kColumns];
#pragma GCC unroll 32
  for (int64_t i = 0; i < kRows * kVectors; ++i) StoreWhole(sums[i], patch + i * kLanes);
  for (int64_t r = 0; r < c.rows; ++r) {
    const auto put = write == Write::kAdd ? AddScaledRow<float, float> : ScaleRow<float, float>;
    put(patch + r * kColumns, 1, c.Row<float>(r), c.cols);
  }
}

// `a` is as deep as the block.
template <Transposed kForm>
void MultiplyBlock(View a, float* panels, View c, Write write) {
  const int64_t depth = a.size() / c.rows;
  const auto strip_at = [&](int64_t row) {
    const int64_t first = std::min(row, c.rows), rows = std::min(kRows, c.rows - first);
    return RowsOf(a, kForm, first, rows);
  };
  Strip<kForm> strip;
  for (int64_t row = 0; row < c.rows; row += kRows) {
    strip.CopyFrom(strip_at(row));
    const View rows = c.Rows(row, std::min(kRows, c.rows - row)), next = strip_at(row + kRows);
    for (int64_t j = 0; j < c.cols; j += kColumns) {
      MultiplyPatch(strip, ColumnOf(panels, j), depth,
                    rows.Columns(j, std::min(kColumns, c.cols - j)), write,
                    ShareOf(next, kForm, j / kColumns));
    }
  }
}

// The size of equal parts of `whole` that are multiples of `granule`, and at most `most`.
int64_t EvenPart(int64_t whole, int64_t most, int64_t granule) {
  return RoundUp(CeilDiv(whole, CeilDiv(whole, most)), granule);
}

void Multiply(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  thread_local Scratch memory;
  auto* panels =
      memory.Matrix(DType::kF32, 1, kPanels * kPanelStep + kRowsAhead * kColumns).Row<float>();
  const int64_t inner = a.size() / c.rows;
  const int64_t width = EvenPart(c.cols, kPanels * kColumns, kColumns);
  const int64_t height = EvenPart(inner, kDepth, kLine);
  for (int64_t j = 0; j < c.cols; j += width) {
    const View part = c.Columns(j, std::min(width, c.cols - j));
    for (int64_t k = 0; k < inner; k += height) {
      const int64_t depth = std::min(height, inner - k);
      const View block = ColumnsOf(RowsOf(b, b_form, k, depth), b_form, j, part.cols);
      if (b_form == Transposed::kYes) {
        CopyTransposedBlock(block, panels);
      } else {
        CopyBlock(block, panels);
      }
      const Write how = k == 0 ? write : Write::kAdd;
      if (a_form == Transposed::kYes) {
        MultiplyBlock<Transposed::kYes>(a.Rows(k, depth), panels, part, how);
      } else {
        MultiplyBlock<Transposed::kNo>(a.Columns(k, depth), panels, part, how);
      }
    }
  }
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(Multiply);

void PackedProduct(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, a_form, b, b_form, c, write);
}

}  // namespace starmoe::cpu
#endif
