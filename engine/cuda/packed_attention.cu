// Attention in both directions, with dropout, within sequences that lie end to end.

#include <cstdint>

#include "engine/cuda/attention.h"
#include "engine/cuda/dropout.cuh"
#include "engine/cuda/tiled_attention.cuh"

namespace starmoe::cuda {
namespace {

using tiled_attention::Place;
using tiled_attention::Span;

// The dropout mask of a thread's entries of a tile, a bit for each.
struct TileMask {
  uint32_t dropped;
  float kept_factor;

  __device__ static uint32_t Bit(int i, int j) { return 1U << (i * kTileShare + j); }

  __device__ float operator()(int i, int j, float value) const {
    return (dropped & Bit(i, j)) != 0 ? 0 : value * kept_factor;
  }
};

struct PackedPattern {
  int longest_queries, longest_keys, heads;
  const int32_t* starts;
  Dropper dropper;

  __device__ Span Queries(int sequence) const {
    return {sequence, starts[sequence + 1] - starts[sequence], starts[sequence]};
  }
  __device__ Span Keys(int sequence) const { return Queries(sequence); }
  __device__ int KeysSeenBy(Place queries, int) const { return queries.span.length; }
  __device__ int FirstKeySeenBy(Place, int) const { return 0; }
  __device__ int FirstQuerySeeing(Place) const { return 0; }
  __device__ int64_t LogSumExpAt(Place queries) const {
    return (queries.row() - queries.first) * heads + int64_t{queries.head} * queries.span.length +
           queries.first;
  }

  template <Transposed kForm>
  __device__ TileMask DropoutOf(Place queries, Place keys) const {
    constexpr bool kByKey = kForm == Transposed::kYes;
    TileMask mask = {0, dropper.kept_factor};
    if (dropper.rate == 0) return mask;
    for (int q = 0; q < kTileShare; ++q) {
      const int query = kByKey ? TileCol(q) : TileRow(q);
      if (query >= queries.remaining()) break;
      const RowKey row_key = dropper.KeyOf(queries.row() + query);
      for (int k = 0; k < kTileShare; ++k) {
        const uint32_t key = keys.first + (kByKey ? TileRow(k) : TileCol(k));
        if (row_key.Keeps(key * heads + queries.head, dropper.rate)) continue;
        mask.dropped |= kByKey ? TileMask::Bit(k, q) : TileMask::Bit(q, k);
      }
    }
    return mask;
  }
};

}  // namespace

void PackedAttention(Device& device, const DropoutMask& dropout, const AttentionCall& call) {
  if (call.out.size() == 0) return;
  const PackedPattern pattern = {.longest_queries = static_cast<int>(call.shape.queries),
                                 .longest_keys = static_cast<int>(call.shape.keys),
                                 .heads = static_cast<int>(call.shape.heads),
                                 .starts = call.starts.Row<int32_t>(),
                                 .dropper = dropout};
  tiled_attention::Run(device, pattern, call);
}

}  // namespace starmoe::cuda
