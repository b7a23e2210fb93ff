// C[m,n] = A[m,k] B[k,n] by Goto's algorithm. A block of B is packed into panels that stay in L2. A
// strip of A is packed into L1 and multiplied by each panel in turn. An expert's operands are used
// once and come from memory, so each patch also fetches a share of what will be packed next.

#include "engine/cpu/packed_matmul.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/packed_matmul.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/patch-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {
namespace {

using BPanels = Panels<kColumns>;

// A block takes 512 KiB with AVX-512, and otherwise 256: half of a usual L2.
constexpr int64_t kBlockWords = (kLanes == 16 ? 8 : 16) * BPanels::Step(kMostWords);

// A transposed strip is narrower than a cache line, so eight are packed together as a slab.
constexpr int64_t kSlabRows = 8 * kRows;
using APanels = Panels<kSlabRows>;

// The steps of a patch between two turns at fetching.
constexpr int64_t kStretch = 32;

// Fetches a matrix into the cache in `turns` equal shares. All at once would fill the queue of
// misses, and stall the arithmetic.
class Fetcher {
 public:
  Fetcher(View x, int64_t turns)
      : row_(x.Row<char>()),
        rows_(x.rows),
        bytes_(x.cols * SizeOf(x.dtype)),
        stride_(x.stride * SizeOf(x.dtype)),
        share_(CeilDiv(rows_ * CeilDiv(bytes_, kLineBytes), turns)) {}

  HWY_INLINE void TakeTurn() {
    for (int64_t i = 0; i < share_ && rows_ > 0; ++i) {
      __builtin_prefetch(row_ + byte_, 0, 2);
      byte_ += kLineBytes;
      if (byte_ < bytes_) continue;
      byte_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  static constexpr int64_t kLineBytes = kLine * sizeof(float);

  const char* row_;
  int64_t rows_, bytes_, stride_, share_, byte_ = 0;
};

// The parts of the matrices that go with one block of B, which gives c = addend + a b. `addend` may
// be null. All are empty after the last block.
struct Block {
  View a, b, addend, c;
};

// What a strip multiplies, and what it fetches meanwhile.
struct StripWork {
  const Block& block;
  BPanels panels;
  Fetcher next_b, next_a;
  Strip a;
  const float* a_scales;
};

template <Instruction kInstruction, int64_t kUsed>
HWY_NOINLINE void MultiplyPatch(StripWork& work, int64_t row, int64_t column) {
  const Block& block = work.block;
  const int64_t rows = std::min(kRows, block.c.rows - row);
  const int64_t cols = std::min(kUsed * kLanes, block.c.cols - column);
  const View &addend = block.addend, &c = block.c, &awaited = addend ? addend : c;
  const int64_t element_bytes = awaited.dtype == DType::kF32 ? sizeof(float) : sizeof(BF16);

  Patch<kUsed> patch;
  patch.Clear();
  Strip a = work.a;
  const float* panel = work.panels.At(0, column);
  for (int64_t left = work.panels.depth, r = 0; left > 0; left -= kStretch) {
    for (const int64_t end = std::min(r + 2, rows); r < end; ++r) {
      const char* line =
          awaited.Row<char>() + ((row + r) * awaited.stride + column) * element_bytes;
      for (int64_t j = 0; j < cols * element_bytes; j += 64) __builtin_prefetch(line + j, 1, 2);
    }
    work.next_a.TakeTurn();
    work.next_b.TakeTurn();
    patch.template Add<kInstruction>(a, panel, std::min(kStretch, left));
  }
  if constexpr (FormatOf<kInstruction>::kScaled) {
    const float *a_scales = work.a_scales, *b_scales = work.panels.scales + column;
    patch.ForEach([&](Vector& sum, int64_t r, int64_t j) HWY_ATTR {
      sum = hn::Mul(hn::Mul(AsFloats(sum), Splat(a_scales[r])), LoadWhole(b_scales + j));
    });
  }
  const bool is_whole = rows == kRows && cols == kUsed * kLanes;
  if (is_whole && (!addend || addend.dtype == DType::kF32)) {
    if (addend) patch.AddFrom(addend.Row<float>(row) + column, addend.stride);
    if constexpr (kInstruction == Instruction::kBf16Dot) {
      if (c.dtype == DType::kBF16) return patch.StoreTo(c.Row<BF16>(row) + column, c.stride);
    }
    return patch.StoreTo(c.Row<float>(row) + column, c.stride);
  }
  HWY_ALIGN float values[kRows * kColumns];
  patch.StoreTo(values, kColumns);
  const View edge = {values, DType::kF32, rows, cols, kColumns};
  if (addend) CopyTile(addend.Rows(row, rows).Columns(column, cols), edge, Write::kAdd);
  CopyTile(edge, c.Rows(row, rows).Columns(column, cols));
}

// Whether the rows can serve as a strip where they lie.
template <typename Format>
bool IsPacked(View rows) {
  return !Format::kScaled && rows.rows == kRows &&
         (rows.cols | rows.stride) % Format::kPerWord == 0;
}

template <Instruction kInstruction>
void MultiplyBlock(const Block& block, Transposed a_form, BPanels panels, const Block& next) {
  using Format = FormatOf<kInstruction>;
  const int64_t all_rows = block.c.rows, cols = block.c.cols;
  const int64_t slab_rows = a_form == Transposed::kYes ? kSlabRows : kRows;
  const auto slab_of = [&](const Block& of, int64_t row) {
    return of.c ? RowsOf(of.a, a_form, row, std::min(slab_rows, of.c.rows - row)) : View();
  };
  const int64_t turns_of_strip = CeilDiv(cols, kColumns) * CeilDiv(panels.depth, kStretch);
  StripWork work{block, panels, {next.b, CeilDiv(all_rows, kRows) * turns_of_strip}, {{}, 1}};
  HWY_ALIGN float words[APanels::Step(kMostWords)], scales[kSlabRows];
  for (int64_t first = 0; first < all_rows; first += slab_rows) {
    const int64_t end = std::min(first + slab_rows, all_rows);
    if (a_form == Transposed::kYes) {
      if (end - first < kSlabRows) {
        std::ranges::fill(words, 0);
        std::ranges::fill(scales, 0);
      }
      Format::Across(slab_of(block, first), APanels{words, scales, panels.depth});
      work.a = {words, 1, kSlabRows};
    } else if (const View rows = slab_of(block, first); IsPacked<Format>(rows)) {
      work.a = {rows.Row<float>(), rows.stride / Format::kPerWord, 1};
    } else {
      PackRows<Format>(rows, kRows, words, scales);
      work.a = {words, kRowStep, 1};
    }
    work.next_a = {end < all_rows ? slab_of(block, end) : slab_of(next, 0),
                   CeilDiv(end - first, kRows) * turns_of_strip};
    for (int64_t row = first; row < end; row += kRows, work.a.words += kRows * work.a.row_step) {
      work.a_scales = scales + (row - first);
      for (int64_t column = 0; column < cols; column += kColumns) {
        WithVectorsFor(cols - column, [&]<int64_t kUsed>() HWY_ATTR {
          MultiplyPatch<kInstruction, kUsed>(work, row, column);
        });
      }
    }
  }
}

// The size of equal parts of `whole` that are multiples of `granule`, and at most `most`.
int64_t EvenPart(int64_t whole, int64_t most, int64_t granule) {
  return RoundUp(CeilDiv(whole, CeilDiv(whole, most)), granule);
}

template <Instruction kInstruction>
void MultiplyWith(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  using Format = FormatOf<kInstruction>;
  thread_local Scratch panel_memory, sum_memory;
  const int64_t inner = a.size() / c.rows;
  const int64_t height = EvenPart(inner, Format::kMostDepth, Format::kPerWord * kLine);
  const int64_t most_panels = kBlockWords / BPanels::Step(height / Format::kPerWord);
  const int64_t width = EvenPart(c.cols, most_panels * kColumns, kColumns);
  auto* words = panel_memory.Matrix(DType::kF32, 1, kBlockWords + width).Row<float>();
  const int64_t deep = CeilDiv(inner, height), blocks = deep * CeilDiv(c.cols, width);
  // A result in bf16 is rounded once, so until the last block its sums are kept apart.
  const bool sums_apart = deep > 1 && c.dtype != DType::kF32;
  const View sums = sums_apart ? sum_memory.Matrix(DType::kF32, c.rows, width + kLine) : View();
  const auto block_at = [&](int64_t index) -> Block {
    if (index == blocks) return {};
    const int64_t k = index % deep * height, depth = std::min(height, inner - k);
    const int64_t j = index / deep * width, cols = std::min(width, c.cols - j);
    const View result = c.Columns(j, cols), partial = sums_apart ? sums.Columns(0, cols) : result;
    const View before = write == Write::kAdd ? result : View();
    return {ColumnsOf(a, a_form, k, depth), ColumnsOf(RowsOf(b, b_form, k, depth), b_form, j, cols),
            k == 0 ? before : partial, k + depth == inner ? result : partial};
  };
  for (int64_t index = 0; index < blocks; ++index) {
    const Block block = block_at(index);
    const BPanels panels{words, words + kBlockWords,
                         CeilDiv(block.b.size() / block.c.cols, Format::kPerWord)};
    b_form == Transposed::kYes ? PackTransposed<Format>(block.b, panels)
                               : Format::Across(block.b, panels);
    MultiplyBlock<kInstruction>(block, a_form, panels, block_at(index + 1));
  }
}

void Multiply(Instruction instruction, View a, Transposed a_form, View b, Transposed b_form, View c,
              Write write) {
  const auto run = [&]<Instruction kInstruction>() HWY_ATTR {
    if constexpr (kCompiled<kInstruction>) {
      MultiplyWith<kInstruction>(a, a_form, b, b_form, c, write);
    } else {
      Fail(ErrorCode::kInternal, "this instruction set lacks the matmul's instruction");
    }
  };
  switch (instruction) {
    case Instruction::kFma:
      return run.template operator()<Instruction::kFma>();
    case Instruction::kBf16Dot:
      return run.template operator()<Instruction::kBf16Dot>();
    case Instruction::kInt16Madd:
      return run.template operator()<Instruction::kInt16Madd>();
    case Instruction::kInt16Dot:
      return run.template operator()<Instruction::kInt16Dot>();
  }
}

}  // namespace
}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace starmoe::cpu {

HWY_EXPORT(Multiply);

void PackedMatMul(Instruction instruction, View a, Transposed a_form, View b, Transposed b_form,
                  View c, Write write) {
  STARMOE_CHECK(Has(instruction));
  HWY_DYNAMIC_DISPATCH(Multiply)(instruction, a, a_form, b, b_form, c, write);
}

}  // namespace starmoe::cpu
#endif
