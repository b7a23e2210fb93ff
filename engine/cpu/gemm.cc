// Cuts matmuls into tiles of the output, one job each. The threads never split a sum, and small
// experts run side by side instead of each being spread thin.

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "engine/cpu/kernel_sets.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/packed_matmul.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_matmul.h"

namespace starmoe::cpu {
namespace {

constexpr int64_t kGranule = 32;
constexpr int64_t kLongestPiece = 1024;

// An expert's row count changes every step. Taking it as a multiple of the granule and a short
// remainder leaves 63 lengths for oneDNN to generate code for.
int64_t NextPiece(int64_t remaining, int64_t longest) {
  return remaining < kGranule ? remaining : std::min(longest, remaining / kGranule * kGranule);
}

struct TileSize {
  int64_t rows, cols;
};

// Tiles an [m,n] output with inner size k into about `wanted` tiles. For oneDNN rows are split
// first, which keeps the tiles free of gaps. Packed tiles each copy their part of B, so there
// columns go first, for as long as they fill a block.
TileSize ChooseTile(int64_t m, int64_t n, int64_t k, int64_t wanted, bool packed) {
  constexpr int64_t kLeastWork = 1 << 18, kLeastRows = 96, kBlockColumns = 256;
  wanted = std::clamp<int64_t>(m * n * k / kLeastWork, 1, wanted);
  int64_t row_parts = RoundUp(CeilDiv(m, kLongestPiece), wanted);
  if (packed) {
    int64_t col_parts = std::clamp<int64_t>(n / kBlockColumns, 1, wanted);
    while (wanted % col_parts != 0) --col_parts;
    row_parts = wanted / col_parts;
  }
  row_parts = std::clamp<int64_t>(m / kLeastRows, 1, row_parts);
  return {RoundUp(CeilDiv(m, row_parts), kGranule),
          RoundUp(CeilDiv(n, CeilDiv(wanted, row_parts)), 2 * kGranule)};
}

// The number of tiles for a group: enough that each thread gets a few, and uneven groups balance.
int64_t PartsOfGroup(int64_t rows, int64_t all_rows) {
  const int64_t tiles = ThreadCount() == 1 ? 1 : 3 * ThreadCount();
  return std::bit_ceil<uint64_t>(CeilDiv(rows * tiles, std::max<int64_t>(all_rows, 1)));
}

// Packing is decided for a whole matmul, as its tiles are too irregular for oneDNN.
struct Tile {
  View a, b, c;
  bool packed = IsWorthPacking(b, c);

  void Multiply(Transposed a_form, Transposed b_form, Write write) const {
    (packed ? PackedMatMul : TileMatMul)(a, a_form, b, b_form, c, write);
  }
};

class CpuGemm final : public GemmKernels {
 public:
  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    if (c.size() == 0) return;
    const Tile whole{a, b, c};
    tiles_.clear();
    AddTiles(whole, a_form, b_form,
             ChooseTile(c.rows, c.cols, a.size() / c.rows, ThreadCount(), whole.packed));
    ParallelJobs(std::ssize(tiles_), [&](int64_t i) { tiles_[i].Multiply(a_form, b_form, write); });
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    const int64_t b_rows = b.rows / groups.count(), used = offsets[groups.count()];
    if (used == 0 || c.cols == 0) return;
    const TileSize regular = ChooseTile(used, c.cols, a.cols, 2 * ThreadCount(), /*packed=*/false);
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      const int64_t count = offsets[g + 1] - offsets[g];
      const Tile whole{a.Rows(offsets[g], count), b.Rows(g * b_rows, b_rows),
                       c.Rows(offsets[g], count)};
      if (whole.packed) {
        AddTiles(whole, Transposed::kNo, b_form,
                 ChooseTile(count, c.cols, a.cols, PartsOfGroup(count, used), whole.packed));
        continue;
      }
      for (int64_t first = 0, rows = 0; first < count; first += rows) {
        rows = NextPiece(count - first, regular.rows);
        AddTiles({whole.a.Rows(first, rows), whole.b, whole.c.Rows(first, rows)}, Transposed::kNo,
                 b_form, regular);
      }
    }
    SortLargestFirst();
    ParallelJobs(std::ssize(tiles_),
                 [&](int64_t i) { tiles_[i].Multiply(Transposed::kNo, b_form, Write::kReplace); });
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    if (c.size() == 0) return;
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      const int64_t rows = offsets[g + 1] - offsets[g];
      const Tile whole{a.Rows(offsets[g], rows), b.Rows(offsets[g], rows),
                       c.Rows(g * a.cols, a.cols)};
      AddTiles(whole, Transposed::kYes, Transposed::kNo,
               ChooseTile(a.cols, b.cols, rows, PartsOfGroup(rows, offsets[groups.count()]),
                          whole.packed));
    }
    SortLargestFirst();
    ParallelJobs(std::ssize(tiles_), [&](int64_t i) {
      const Tile& tile = tiles_[i];
      if (tile.packed) return tile.Multiply(Transposed::kYes, Transposed::kNo, write);
      int64_t first = 0;
      do {
        const int64_t rows = NextPiece(tile.a.rows - first, kLongestPiece);
        TileMatMul(tile.a.Rows(first, rows), Transposed::kYes, tile.b.Rows(first, rows),
                   Transposed::kNo, tile.c, first == 0 ? write : Write::kAdd);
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
                          whole.c.Rows(row, rows).Columns(col, cols), whole.packed});
      }
    }
  }

  // Starting with the largest tiles lets the threads finish together.
  void SortLargestFirst() {
    std::ranges::sort(tiles_, std::greater(),
                      [](const Tile& tile) { return tile.a.size() * tile.c.cols; });
  }

  std::vector<Tile> tiles_;
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels() { return std::make_unique<CpuGemm>(); }

}  // namespace starmoe::cpu
