// C[m,n] = A[m,k] B[k,n] by Goto's algorithm. A block of B is copied into panels that stay in L2. A
// strip of A is copied to L1 and multiplied by each panel in turn, with their patch of C held in
// registers. An expert's operands are used once and come from memory, so each patch also fetches a
// share of what will be copied next.

#include "engine/cpu/packed_matmul.h"

#include <algorithm>
#include <cstring>

#include "engine/base/portable.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/packed_matmul.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

// A patch takes three quarters of the registers, of which AVX-512 has 32 and the others 16.
constexpr int64_t kRows = 6;
constexpr int64_t kVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kColumns = kVectors * kLanes;

// A block takes half of the smallest L2 that comes with such vectors.
constexpr int64_t kDepth = 256;
constexpr int64_t kPanels = kLanes == 16 ? 8 : 16;
constexpr int64_t kLine = 16;  // Floats in a cache line.

// A panel is [depth,kColumns]. A line between panels puts their rows in different cache sets.
constexpr int64_t PanelStep(int64_t depth) { return RoundUp(depth, kLine) * kColumns + kLine; }
constexpr int64_t kFloatsAhead = 16 * kLanes;  // How early a panel is fetched from L2.

// Strips of A that are copied together. They keep its orientation, so that copying needs no
// shuffles. A transposed strip is narrower than a cache line, and eight fill three.
template <Transposed kForm>
struct Slab {
  static constexpr bool kTransposed = kForm == Transposed::kYes;
  static constexpr int64_t kStrips = kTransposed ? 8 : 1;
  static constexpr int64_t kRowStep = kTransposed ? 1 : kDepth + kLine;
  static constexpr int64_t kDepthStep = kTransposed ? kRows : 1;
  static constexpr int64_t kStripStep = kRows * (kDepth + kLine);

  // Rows past the end of `a` are zeros.
  void CopyFrom(View a) {
    if constexpr (kTransposed) {
      for (int64_t k = 0; k < a.rows; ++k) CopyAcross(a.Row<float>(k), a.cols, values + k * kRows);
    } else {
      for (int64_t r = 0; r < a.rows; ++r)
        ScaleRow(a.Row<float>(r), 1, values + r * kRowStep, a.cols);
      std::fill(values + a.rows * kRowStep, values + kStripStep, 0.0F);
    }
  }

  // Moves of a known size need no call.
  static HWY_INLINE void CopyAcross(const float* from, int64_t count, float* to) {
    int64_t i = 0;
    for (; i + kRows <= count; i += kRows, to += kStripStep) {
      std::memcpy(to, from + i, kRows * sizeof(float));
    }
    if (i == count) return;
    for (int64_t r = 0; r < kRows; ++r) to[r] = i + r < count ? from[i + r] : 0;
  }

  HWY_ALIGN float values[kStrips * kStripStep];
};

#if HWY_TARGET != HWY_SCALAR
// Four floats from each of rows 0, 4, 8, ...
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadFours(Tag tag, const float* from, int64_t stride) {
  if constexpr (constexpr int64_t kCount = hn::MaxLanes(Tag()); kCount == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadFours(half, from + kCount / 2 * stride, stride),
                       LoadFours(half, from, stride));
  }
}
#endif

// Turns four columns of kLanes rows into four rows of a panel. The loads do the moves between the
// 16-byte parts of a vector, which as shuffles would be slow.
HWY_INLINE void TransposeFour(const float* from, [[maybe_unused]] int64_t stride, float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < 4; ++i) to[i * kColumns] = from[i];
#else
  const Floats tag;
  const auto row = [&](int64_t i) HWY_ATTR { return LoadFours(tag, from + i * stride, stride); };
  const Vector a = row(0), b = row(1), c = row(2), d = row(3);
  const Vector low_ac = hn::InterleaveLower(tag, a, c), high_ac = hn::InterleaveUpper(tag, a, c);
  const Vector low_bd = hn::InterleaveLower(tag, b, d), high_bd = hn::InterleaveUpper(tag, b, d);
  StoreWhole(hn::InterleaveLower(tag, low_ac, low_bd), to);
  StoreWhole(hn::InterleaveUpper(tag, low_ac, low_bd), to + kColumns);
  StoreWhole(hn::InterleaveLower(tag, high_ac, high_bd), to + 2 * kColumns);
  StoreWhole(hn::InterleaveUpper(tag, high_ac, high_bd), to + 3 * kColumns);
#endif
}

// Fetches a matrix into the cache in `turns` equal shares. All at once would fill the queue of
// misses, and stall the arithmetic.
class Fetcher {
 public:
  Fetcher(View x, int64_t turns)
      : x_(x), share_(CeilDiv(x.rows * CeilDiv(x.cols, kLine), std::max<int64_t>(turns, 1))) {}

  HWY_INLINE void TakeTurn() {
    for (int64_t i = 0; i < share_ && row_ < x_.rows; ++i) {
      __builtin_prefetch(x_.Row<float>(row_) + col_, 0, 2);
      col_ += kLine;
      if (col_ < x_.cols) continue;
      col_ = 0;
      ++row_;
    }
  }

 private:
  View x_;
  int64_t share_, row_ = 0, col_ = 0;
};

// A block of B, with zeros after its last column.
struct Panels {
  float* values;
  int64_t depth;

  float* ColumnAt(int64_t column) const {
    return values + column / kColumns * PanelStep(depth) + column % kColumns;
  }

  void CopyFrom(View b) const {
    for (int64_t k = 0; k < b.rows; ++k) {
      const float* row = b.Row<float>(k);
      float* to = values + k * kColumns;
      for (int64_t j = 0; j < b.cols; j += kColumns, to += PanelStep(depth)) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < kColumns; v += kLanes) {
          StoreWhole(j + v < b.cols ? Load(row + j + v, b.cols - j - v) : Splat(0), to + v);
        }
      }
    }
  }

  void CopyFromTransposed(View b) const {
    for (int64_t j = 0; j < RoundUp(b.rows, kColumns); j += kLanes) {
      float* to = ColumnAt(j);
      int64_t k = 0;
      if (j + kLanes <= b.rows) {
        Fetcher next(b.Rows(j + kLanes, std::min(kLanes, b.rows - j - kLanes)), b.cols / 4);
        for (; k + 4 <= b.cols; k += 4) {
          next.TakeTurn();
          TransposeFour(b.Row<float>(j) + k, b.stride, to + k * kColumns);
        }
      }
      for (; k < b.cols; ++k) {
        for (int64_t i = 0; i < kLanes; ++i) {
          to[k * kColumns + i] = j + i < b.rows ? b.Row<float>(j + i)[k] : 0;
        }
      }
    }
  }
};

// The steps of a patch between two turns at fetching.
constexpr int64_t kStretch = 32;

template <Transposed kForm>
HWY_INLINE void MultiplyPatch(const float* a, const float* panel, int64_t depth, const View& c,
                              Write write, Fetcher& next_a, Fetcher& next_b) {
  Vector sums[kRows * kVectors];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = Splat(0);
  for (int64_t left = depth, row = 0; left > 0; left -= kStretch) {
    for (const int64_t end = std::min(row + 2, c.rows); row < end; ++row) {
      for (int64_t j = 0; j < kColumns; j += kLine) __builtin_prefetch(c.Row<float>(row) + j, 1, 2);
    }
    next_a.TakeTurn();
    next_b.TakeTurn();
#pragma GCC unroll 4
    for (int64_t k = std::min(kStretch, left); k > 0; --k) {
      Vector b[kVectors];
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) {
        b[v] = LoadWhole(panel + v * kLanes);
        if (v * kLanes % kLine == 0) __builtin_prefetch(panel + kFloatsAhead + v * kLanes);
      }
#pragma GCC unroll 16
      for (int64_t r = 0; r < kRows; ++r) {
        const Vector factor = Splat(a[r * Slab<kForm>::kRowStep]);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r * kVectors + v] = hn::MulAdd(factor, b[v], sums[r * kVectors + v]);
        }
      }
      a += Slab<kForm>::kDepthStep;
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

// The parts of the three matrices that go with one block of B. They are empty after the last block.
struct Block {
  View a, b, c;
};

template <Transposed kForm>
void MultiplyBlock(const Block& block, Panels panels, Write write, const Block& next) {
  constexpr int64_t kSlabRows = Slab<kForm>::kStrips * kRows;
  const View c = block.c;
  const auto slab_of = [&](const Block& of, int64_t row) {
    return of.c ? RowsOf(of.a, kForm, row, std::min(kSlabRows, of.c.rows - row)) : View();
  };
  const int64_t turns_of_strip = CeilDiv(c.cols, kColumns) * CeilDiv(panels.depth, kStretch);
  Fetcher next_b(next.b, CeilDiv(c.rows, kRows) * turns_of_strip);
  Slab<kForm> slab;
  for (int64_t first = 0; first < c.rows; first += kSlabRows) {
    const int64_t end = std::min(first + kSlabRows, c.rows);
    slab.CopyFrom(slab_of(block, first));
    Fetcher next_a(end < c.rows ? slab_of(block, end) : slab_of(next, 0),
                   CeilDiv(end - first, kRows) * turns_of_strip);
    for (int64_t row = first; row < end; row += kRows) {
      const float* strip = slab.values + (row - first) / kRows * Slab<kForm>::kStripStep;
      const View rows = c.Rows(row, std::min(kRows, end - row));
      const float* panel = panels.values;
      for (int64_t j = 0; j < c.cols; j += kColumns, panel += PanelStep(panels.depth)) {
        MultiplyPatch<kForm>(strip, panel, panels.depth,
                             rows.Columns(j, std::min(kColumns, c.cols - j)), write, next_a,
                             next_b);
      }
    }
  }
}

// The size of equal parts of `whole` that are multiples of `granule`, and at most `most`.
int64_t EvenPart(int64_t whole, int64_t most, int64_t granule) {
  return RoundUp(CeilDiv(whole, CeilDiv(whole, most)), granule);
}

void Multiply(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  thread_local Scratch scratch;
  constexpr int64_t kRoom = kPanels * PanelStep(kDepth);
  auto* memory = scratch.Matrix(DType::kF32, 1, kRoom + kFloatsAhead).Row<float>();
  const int64_t inner = a.size() / c.rows;
  const int64_t height = EvenPart(inner, kDepth, kLine);
  const int64_t width = EvenPart(c.cols, kRoom / PanelStep(height) * kColumns, kColumns);
  const int64_t deep = CeilDiv(inner, height), blocks = deep * CeilDiv(c.cols, width);
  const auto block_at = [&](int64_t index) -> Block {
    if (index == blocks) return {};
    const int64_t k = index % deep * height, depth = std::min(height, inner - k);
    const int64_t j = index / deep * width, cols = std::min(width, c.cols - j);
    return {ColumnsOf(a, a_form, k, depth), ColumnsOf(RowsOf(b, b_form, k, depth), b_form, j, cols),
            c.Columns(j, cols)};
  };
  for (int64_t index = 0; index < blocks; ++index) {
    const Block block = block_at(index);
    const Panels panels{memory, block.b.size() / block.c.cols};
    b_form == Transposed::kYes ? panels.CopyFromTransposed(block.b) : panels.CopyFrom(block.b);
    const auto multiply = a_form == Transposed::kYes ? MultiplyBlock<Transposed::kYes>
                                                     : MultiplyBlock<Transposed::kNo>;
    multiply(block, panels, index % deep == 0 ? write : Write::kAdd, block_at(index + 1));
  }
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(Multiply);

void PackedMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, a_form, b, b_form, c, write);
}

}  // namespace starmoe::cpu
#endif
