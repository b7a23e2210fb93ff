// Cuts matmuls into tiles of the output, one job each. The threads never split a sum, and small
// experts run side by side instead of each being spread thin.

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <vector>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/library_matmul.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/packed_matmul.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_copy.h"

namespace starmoe::cpu {
namespace {

constexpr int64_t kGranule = 32;
constexpr int64_t kLongestPiece = 1024;

// How a matmul's tiles are multiplied: by our kernel with this instruction, or else by oneDNN.
struct Method {
  std::optional<Instruction> packed;
  bool widens = false;  // Whether bf16 inputs are first copied to fp32.
};

// `side` is the result's shorter side, for a group of average size. The method thus depends on
// shapes alone, and not on how many tokens chose an expert.
Method ChooseMethod(Products products, DType dtype, int64_t side) {
  constexpr int64_t kLeastPackedSide = 12;  // A thinner matmul does not repay the packing.
  const bool is_bf16 = IsBf16Float(dtype);
  if (is_bf16 && HasAmx()) return {};
  if (is_bf16 && HasFastBf16Dot()) return {Instruction::kBf16Dot};
  if (side < kLeastPackedSide) return {.widens = is_bf16};
  if (!is_bf16 && products == Products::kInt16) {
    return {Has(Instruction::kInt16Dot) ? Instruction::kInt16Dot : Instruction::kInt16Madd};
  }
  return {PacksFast() ? std::optional(Instruction::kFma) : std::nullopt, is_bf16};
}

View Widened(View narrow, Scratch& scratch) {
  if (!IsBf16Float(narrow.dtype)) return narrow;
  const View wide = scratch.Matrix(DType::kF32, narrow.rows, narrow.cols);
  CopyTile(narrow, wide);
  return wide;
}

struct Tile {
  View a, b, c;

  void Multiply(Method method, Transposed a_form, Transposed b_form, Write write) const {
    if (a.size() == 0) {
      if (write == Write::kReplace) ZeroTile(c);
    } else if (method.widens) {
      thread_local Scratch a_memory, b_memory, c_memory;
      const bool narrow = c.dtype != DType::kF32;
      const Tile wide = {Widened(a, a_memory), Widened(b, b_memory),
                         narrow ? c_memory.Matrix(DType::kF32, c.rows, c.cols) : c};
      wide.Multiply({method.packed}, a_form, b_form, narrow ? Write::kReplace : write);
      if (narrow) CopyTile(wide.c, c, write);
    } else if (method.packed) {
      PackedMatMul(*method.packed, a, a_form, b, b_form, c, write);
    } else {
      LibraryMatMul(a, a_form, b, b_form, c, write);
    }
  }
};

// An expert's row count changes every step. Taking it as a multiple of the granule and a short
// remainder leaves 63 lengths for oneDNN to generate code for.
int64_t NextPiece(int64_t remaining, int64_t longest) {
  return remaining < kGranule ? remaining : std::min(longest, remaining / kGranule * kGranule);
}

struct TileSize {
  int64_t rows, cols;
};

// Tiles an [m,n] output with inner size k into about `wanted` tiles. oneDNN's are split by rows
// first, which keeps them free of gaps. Ours each pack their rows of A and their columns of B, so
// the longer side is split.
TileSize ChooseTile(int64_t m, int64_t n, int64_t k, int64_t wanted, Method method) {
  constexpr int64_t kLeastWork = 1 << 18, kLeastRows = 96, kMostPackedRows = 2048 + 48;
  wanted = std::clamp<int64_t>(m * n * k / kLeastWork, 1, wanted);
  int64_t col_parts = 1;
  for (int64_t parts = 2; method.packed && parts <= wanted; ++parts) {
    const auto packing = [&](int64_t across) { return m * across + n * (wanted / across); };
    if (wanted % parts == 0 && packing(parts) < packing(col_parts)) col_parts = parts;
  }
  const int64_t tallest = method.packed ? kMostPackedRows : kLongestPiece;
  const int64_t row_parts =
      std::clamp<int64_t>(m / kLeastRows, 1, RoundUp(CeilDiv(m, tallest), wanted / col_parts));
  return {RoundUp(CeilDiv(m, row_parts), method.packed ? kStripRows : kGranule),
          RoundUp(CeilDiv(n, std::max(col_parts, CeilDiv(wanted, row_parts))), 2 * kGranule)};
}

// The number of tiles for a group: enough that each thread gets a few, and uneven groups balance.
int64_t PartsOfGroup(int64_t rows, int64_t all_rows) {
  const int64_t tiles = ThreadCount() == 1 ? 1 : 3 * ThreadCount();
  return std::bit_ceil<uint64_t>(CeilDiv(rows * tiles, std::max<int64_t>(all_rows, 1)));
}

class CpuGemm final : public GemmKernels {
 public:
  explicit CpuGemm(Products products) : products_(products) {}

  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    if (c.size() == 0) return;
    // Beyond its contract, this also serves GateGemm, whose one bf16 operand is widened.
    const bool is_mixed = IsGateGemm(a, b, c);
    Method method =
        ChooseMethod(products_, is_mixed ? DType::kF32 : a.dtype, std::min(c.rows, c.cols));
    method.widens |= is_mixed;
    tiles_.clear();
    AddTiles({a, b, c}, a_form, b_form,
             ChooseTile(c.rows, c.cols, a.size() / c.rows, ThreadCount(), method));
    ParallelJobs(std::ssize(tiles_),
                 [&](int64_t i) { tiles_[i].Multiply(method, a_form, b_form, write); });
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    const int64_t b_rows = b.rows / groups.count(), used = offsets[groups.count()];
    if (used == 0 || c.cols == 0) return;
    const Method method =
        ChooseMethod(products_, a.dtype, std::min(c.rows / groups.count(), c.cols));
    const TileSize regular = ChooseTile(used, c.cols, a.cols, 2 * ThreadCount(), method);
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      for (int64_t first = offsets[g], rows = 0; first < offsets[g + 1]; first += rows) {
        rows = offsets[g + 1] - first;
        if (!method.packed) rows = NextPiece(rows, regular.rows);
        AddTiles({a.Rows(first, rows), b.Rows(g * b_rows, b_rows), c.Rows(first, rows)},
                 Transposed::kNo, b_form,
                 method.packed ? ChooseTile(rows, c.cols, a.cols, PartsOfGroup(rows, used), method)
                               : regular);
      }
    }
    SortLargestFirst();
    ParallelJobs(std::ssize(tiles_), [&](int64_t i) {
      tiles_[i].Multiply(method, Transposed::kNo, b_form, Write::kReplace);
    });
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    if (c.size() == 0) return;
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    const Method method = ChooseMethod(products_, a.dtype, std::min(a.cols, b.cols));
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      const int64_t rows = offsets[g + 1] - offsets[g];
      AddTiles(
          {a.Rows(offsets[g], rows), b.Rows(offsets[g], rows), c.Rows(g * a.cols, a.cols)},
          Transposed::kYes, Transposed::kNo,
          ChooseTile(a.cols, b.cols, rows, PartsOfGroup(rows, offsets[groups.count()]), method));
    }
    SortLargestFirst();
    ParallelJobs(std::ssize(tiles_), [&](int64_t i) {
      const Tile& tile = tiles_[i];
      int64_t first = 0;
      do {
        const int64_t rows =
            method.packed ? tile.a.rows : NextPiece(tile.a.rows - first, kLongestPiece);
        Tile{tile.a.Rows(first, rows), tile.b.Rows(first, rows), tile.c}.Multiply(
            method, Transposed::kYes, Transposed::kNo, first == 0 ? write : Write::kAdd);
        first += rows;
      } while (first < tile.a.rows);
    });
  }

 private:
  void AddTiles(const Tile& whole, Transposed a_form, Transposed b_form, TileSize size) {
    for (int64_t row = 0; row < whole.c.rows; row += size.rows) {
      for (int64_t col = 0; col < whole.c.cols; col += size.cols) {
        const int64_t rows = std::min(size.rows, whole.c.rows - row);
        const int64_t cols = std::min(size.cols, whole.c.cols - col);
        tiles_.push_back({RowsOf(whole.a, a_form, row, rows), ColumnsOf(whole.b, b_form, col, cols),
                          whole.c.Rows(row, rows).Columns(col, cols)});
      }
    }
  }

  // Starting with the largest tiles lets the threads finish together.
  void SortLargestFirst() {
    std::ranges::sort(tiles_, std::greater(),
                      [](const Tile& tile) { return tile.a.size() * tile.c.cols; });
  }

  Products products_;
  std::vector<Tile> tiles_;
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels(Products products) {
  return std::make_unique<CpuGemm>(products);
}

}  // namespace starmoe::cpu
