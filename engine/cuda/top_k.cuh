#pragma once

// A warp selects a row's best scores.

#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {

struct Candidate {
  float score;
  int index;

  __device__ bool RanksBefore(Candidate other) const {
    return starmoe::RanksBefore(score, index, other.score, other.index);
  }
};

// The first of a row's candidates that rank after `bound`. The whole warp must call it.
__device__ inline Candidate NextInRank(const float* scores, int64_t cols, Candidate bound) {
  Candidate best = {-INFINITY, INT32_MAX};
  for (const int64_t col : AcrossWarp(cols)) {
    const Candidate candidate = {scores[col], static_cast<int>(col)};
    if (bound.RanksBefore(candidate) && candidate.RanksBefore(best)) best = candidate;
  }
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    const Candidate other = {__shfl_xor_sync(kAllLanes, best.score, distance),
                             __shfl_xor_sync(kAllLanes, best.index, distance)};
    if (other.RanksBefore(best)) best = other;
  }
  return best;
}

// Writes the mask of the row's first k. Each lane writes the columns that AcrossWarp gives it.
__device__ inline void SelectRow(const float* scores, int64_t cols, int64_t k, float* mask) {
  Candidate last = {INFINITY, -1};
  for (int64_t rank = 0; rank < k; ++rank) last = NextInRank(scores, cols, last);
  for (const int64_t col : AcrossWarp(cols))
    mask[col] = last.RanksBefore({scores[col], static_cast<int>(col)}) ? 0 : 1;
}

}  // namespace starmoe::cuda
