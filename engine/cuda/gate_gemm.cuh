#pragma once

// A router's matmuls, which have a row for each token and few experts. They read the tokens in
// their own type and multiply in fp32. A thread works on kGateSide experts at once, and on as many
// tokens.

#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {

inline constexpr int kGateSide = 8;
inline constexpr int kGateTileTokens = kGateSide * kBlockThreads / kWarpLanes;

// Reads zeros past the last row.
template <int N, typename T>
__device__ Floats<N> LoadOrZeros(const Matrix<T>& x, int64_t row, int64_t col) {
  return row < x.rows ? Load<N>(x.At(row, col)) : Floats<N>{};
}

// A lane keeps one half of its first 2 * kHalf sums, and its partner the other.
template <int kHalf>
__device__ void HalveSums(float (&sums)[kGateSide * kGateSide]) {
  constexpr int kDistance = kHalf / 2;
  const bool upper = (Lane() & kDistance) != 0;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float low = sums[i], high = sums[kHalf + i];
    sums[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kDistance);
  }
  if constexpr (kDistance > 1) HalveSums<kHalf / 2>(sums);
}

// The warp multiplies kGateSide tokens by as many rows of the gate, and calls result(token, expert,
// logit) with their places in that square.
template <int N, typename T, typename Result>
__device__ void MultiplySquare(const Matrix<T>& x, int64_t token, const Matrix<float>& gate,
                               int64_t expert, Result result) {
  float sums[kGateSide * kGateSide] = {};
  for (const int64_t col : AcrossWarp<N>(x.cols)) {
    Floats<N> values[kGateSide];
#pragma unroll
    for (int t = 0; t < kGateSide; ++t) values[t] = LoadOrZeros<N>(x, token + t, col);
#pragma unroll
    for (int e = 0; e < kGateSide; ++e) {
      const Floats<N> weights = LoadOrZeros<N>(gate, expert + e, col);
#pragma unroll
      for (int i = 0; i < kGateSide * N; ++i)
        sums[i / N * kGateSide + e] += values[i / N][i % N] * weights[i % N];
    }
  }
  HalveSums<kWarpLanes>(sums);
  result(2 * Lane() / kGateSide, 2 * Lane() % kGateSide, sums[0]);
  result(2 * Lane() / kGateSide, 2 * Lane() % kGateSide + 1, sums[1]);
}

template <int N>
__global__ void __launch_bounds__(kBlockThreads)
    LogitsKernel(Matrix<Bf16> x, Matrix<float> gate, Matrix<float> logits, Write write) {
  const int64_t across = CeilDiv(gate.rows, kGateSide);
  for (const int64_t square : AmongWarps(CeilDiv(x.rows, kGateSide) * across)) {
    const int64_t token = square / across * kGateSide, expert = square % across * kGateSide;
    MultiplySquare<N>(x, token, gate, expert, [&](int t, int e, float logit) {
      if (token + t >= x.rows || expert + e >= gate.rows) return;
      float* to = logits.At(token + t, expert + e);
      *to = write == Write::kAdd ? *to + logit : logit;
    });
  }
}

// Sums y^T x into a row of partials[slices, E * D] for each slice of the grid. A block takes
// kGateSide experts. `factors` is y[T,E], or with kProjects the basis[E,D] from which the block
// finds y. The tokens that it has just read are then still in the cache.
template <bool kProjects, typename T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    OuterSumKernel(Matrix<float> factors, Matrix<T> x, int64_t experts, Matrix<float> partials) {
  __shared__ float y[kGateTileTokens][kGateSide];
  const int64_t expert = int64_t{blockIdx.x} * kGateSide;
  Write write = Write::kReplace;
  for (const int64_t first :
       Steps{int64_t{blockIdx.y} * kGateTileTokens, x.rows, gridDim.y * kGateTileTokens}) {
    const auto tokens = static_cast<int>(Min(kGateTileTokens, x.rows - first));
    if constexpr (kProjects) {
      const int own = WarpOfBlock() * kGateSide;
      MultiplySquare<N>(x, first + own, factors, expert,
                        [&](int t, int e, float value) { y[own + t][e] = value; });
    } else {
      for (const int64_t i : AcrossBlock(tokens * kGateSide)) {
        const int64_t t = i / kGateSide, e = i % kGateSide;
        y[t][e] = expert + e < experts ? *factors.At(first + t, expert + e) : 0;
      }
    }
    __syncthreads();
    for (const int64_t col : AcrossBlock<N>(x.cols)) {
      Floats<N> sums[kGateSide] = {};
#pragma unroll 4
      for (int t = 0; t < tokens; ++t) {
        const Floats<N> values = Load<N>(x.At(first + t, col));
#pragma unroll
        for (int i = 0; i < kGateSide * N; ++i) sums[i / N][i % N] += y[t][i / N] * values[i % N];
      }
#pragma unroll
      for (int e = 0; e < kGateSide; ++e) {
        if (expert + e >= experts) continue;
        float* to = partials.At(blockIdx.y, (expert + e) * x.cols + col);
        const Floats<N> before = LoadIfAdding<N>(to, write);
        for (int i = 0; i < N; ++i) sums[e][i] += before[i];
        Store(sums[e], to);
      }
    }
    write = Write::kAdd;
    __syncthreads();
  }
}

// A thread takes N columns of kGateSide tokens.
template <int N>
__global__ void __launch_bounds__(kBlockThreads)
    InputGradientKernel(Matrix<float> d_logits, Matrix<float> gate, Matrix<Bf16> d_x, Write write) {
  ForEachCell<N>(CeilDiv(d_x.rows, kGateSide), d_x.cols, [&](int64_t group, int64_t col) {
    const int64_t token = group * kGateSide;
    Floats<N> sums[kGateSide];
#pragma unroll
    for (int t = 0; t < kGateSide; ++t)
      sums[t] = write == Write::kAdd ? LoadOrZeros<N>(d_x, token + t, col) : Floats<N>{};
    for (int64_t e = 0; e < gate.rows; ++e) {
      const Floats<N> weights = Load<N>(gate.At(e, col));
#pragma unroll
      for (int t = 0; t < kGateSide; ++t) {
        const float factor = LoadOrZeros<1>(d_logits, token + t, e)[0];
        for (int i = 0; i < N; ++i) sums[t][i] += factor * weights[i];
      }
    }
#pragma unroll
    for (int t = 0; t < kGateSide; ++t) {
      if (token + t < d_x.rows) Store(sums[t], d_x.At(token + t, col));
    }
  });
}

}  // namespace starmoe::cuda
