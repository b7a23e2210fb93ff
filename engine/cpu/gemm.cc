// Cuts products into tiles of the output, one task each. The threads never split a sum, and small
// experts run side by side instead of each being spread thin.

#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "engine/cpu/families.h"
#include "engine/cpu/operand.h"
#include "engine/cpu/parallel.h"
#include "engine/cpu/tile_product.h"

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

// Tiles an [m,n] output with inner size k into about `wanted` tiles. Rows are split first, which
// keeps the tiles free of gaps.
TileSize ChooseTile(int64_t m, int64_t n, int64_t k, int64_t wanted) {
  constexpr int64_t kLeastWork = 1 << 18, kLeastRows = 96;
  wanted = std::clamp<int64_t>(m * n * k / kLeastWork, 1, wanted);
  const int64_t even_parts = RoundUp(CeilDiv(m, kLongestPiece), wanted);
  const int64_t row_parts = std::clamp<int64_t>(m / kLeastRows, 1, even_parts);
  return {RoundUp(CeilDiv(m, row_parts), kGranule),
          RoundUp(CeilDiv(n, CeilDiv(wanted, row_parts)), 2 * kGranule)};
}

class CpuGemm final : public GemmKernels {
 public:
  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    if (c.size() == 0) return;
    tiles_.clear();
    AddTiles({a, b, c}, a_form, b_form,
             ChooseTile(c.rows, c.cols, a.size() / c.rows, ThreadCount()));
    ParallelTasks(std::ssize(tiles_), [&](int64_t i) {
      TileProduct(tiles_[i].a, a_form, tiles_[i].b, b_form, tiles_[i].c, write);
    });
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    const int64_t b_rows = b.rows / groups.count();
    const int64_t used = offsets[groups.count()];
    if (used == 0 || c.cols == 0) return;
    const TileSize size = ChooseTile(used, c.cols, a.cols, kTilesPerThread * ThreadCount());
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      for (int64_t first = offsets[g], rows = 0; first < offsets[g + 1]; first += rows) {
        rows = NextPiece(offsets[g + 1] - first, size.rows);
        AddTiles({a.Rows(first, rows), b.Rows(g * b_rows, b_rows), c.Rows(first, rows)},
                 Transposed::kNo, b_form, size);
      }
    }
    SortLargestFirst();
    ParallelTasks(std::ssize(tiles_), [&](int64_t i) {
      TileProduct(tiles_[i].a, Transposed::kNo, tiles_[i].b, b_form, tiles_[i].c, Write::kReplace);
    });
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    if (c.size() == 0) return;
    const int32_t* offsets = groups.offsets.Row<int32_t>();
    const int64_t fair_rows = std::max(1, offsets[groups.count()] / ThreadCount());
    tiles_.clear();
    for (int64_t g = 0; g < groups.count(); ++g) {
      const int64_t rows = offsets[g + 1] - offsets[g];
      // Only an expert with more than half a thread's share is worth splitting.
      const int64_t parts = std::bit_ceil<uint64_t>(CeilDiv(2 * rows, fair_rows));
      AddTiles({a.Rows(offsets[g], rows), b.Rows(offsets[g], rows), c.Rows(g * a.cols, a.cols)},
               Transposed::kYes, Transposed::kNo, ChooseTile(a.cols, b.cols, rows, parts));
    }
    SortLargestFirst();
    ParallelTasks(std::ssize(tiles_), [&](int64_t i) {
      const Tile& tile = tiles_[i];
      int64_t first = 0;
      do {
        const int64_t rows = NextPiece(tile.a.rows - first, kLongestPiece);
        TileProduct(tile.a.Rows(first, rows), Transposed::kYes, tile.b.Rows(first, rows),
                    Transposed::kNo, tile.c, first == 0 ? write : Write::kAdd);
        first += rows;
      } while (first < tile.a.rows);
    });
  }

 private:
  // Uneven groups even out once each thread has a few tiles.
  static constexpr int64_t kTilesPerThread = 2;

  struct Tile {
    View a, b, c;
  };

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

  // So that the threads finish together.
  void SortLargestFirst() {
    std::ranges::sort(tiles_, std::greater(),
                      [](const Tile& tile) { return tile.a.size() * tile.c.cols; });
  }

  std::vector<Tile> tiles_;
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels() { return std::make_unique<CpuGemm>(); }

}  // namespace starmoe::cpu
