#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {
namespace {

template <typename T, int N>
__global__ void RopeKernel(Matrix<T> x, Matrix<float> table, float direction) {
  const int64_t half = table.cols / 2;
  ForEachCell<N>(x.rows, x.cols / 2, [&](int64_t row, int64_t pair) {
    const int64_t dimension = pair % half;
    T* first = x.At(row, 2 * pair - dimension);
    const float* angles = table.At(row % table.rows, dimension);
    const Floats<N> a = Load<N>(first);
    const Floats<N> b = Load<N>(first + half);
    const Floats<N> cosines = Load<N>(angles);
    const Floats<N> sines = Load<N>(angles + half);
    Floats<N> new_a, new_b;
    for (int i = 0; i < N; ++i) {
      new_a[i] = a[i] * cosines[i] - b[i] * direction * sines[i];
      new_b[i] = b[i] * cosines[i] + a[i] * direction * sines[i];
    }
    Store(new_a, first);
    Store(new_b, first + half);
  });
}

}  // namespace

void Rope(Device& device, View x, View table, Transposed form) {
  WithPacks({x, table.Columns(0, table.cols / 2)}, [&]<typename T, int N>(Type<T>, Width<N>) {
    Launch(device, RopeKernel<T, N>, ThreadForEach(device, x.size() / 2 / N), x, table,
           form == Transposed::kYes ? -1.0F : 1.0F);
  });
}

}  // namespace starmoe::cuda
