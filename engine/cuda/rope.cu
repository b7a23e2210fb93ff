#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {
namespace {

template <typename T, int N>
__global__ void RopeKernel(Matrix<T> x, int64_t head_dim, RotaryPairs pairs, Matrix<float> table,
                           float direction) {
  const int64_t half = table.cols / 2, apart = pairs.adjacent ? 1 : half;
  ForEachCell<N>(x.rows, x.cols / head_dim * half, [&](int64_t row, int64_t pair) {
    const int64_t dimension = pair % half;
    T* first =
        x.At(row, pair / half * head_dim + pairs.first + (pairs.adjacent ? 2 : 1) * dimension);
    const float* angles = table.At(row % table.rows, dimension);
    const Floats<N> a = Load<N>(first);
    const Floats<N> b = Load<N>(first + apart);
    const Floats<N> cosines = Load<N>(angles);
    const Floats<N> sines = Load<N>(angles + half);
    Floats<N> new_a, new_b;
    for (int i = 0; i < N; ++i) {
      new_a[i] = a[i] * cosines[i] - b[i] * direction * sines[i];
      new_b[i] = b[i] * cosines[i] + a[i] * direction * sines[i];
    }
    Store(new_a, first);
    Store(new_b, first + apart);
  });
}

}  // namespace

// The second view makes the packs divide a head, or for adjacent pairs, makes them single elements.
void Rope(Device& device, View x, int64_t head_dim, RotaryPairs pairs, View table,
          Transposed form) {
  const View head = x.Columns(pairs.first, pairs.adjacent ? 1 : head_dim);
  WithPacks({x, head, table.Columns(0, table.cols / 2)}, [&]<typename T, int N>(Type<T>, Width<N>) {
    Launch(device, RopeKernel<T, N>,
           ThreadForEach(device, x.size() / head_dim * table.cols / 2 / N), x, head_dim, pairs,
           table, form == Transposed::kYes ? -1.0F : 1.0F);
  });
}

}  // namespace starmoe::cuda
