#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {
namespace {

template <typename T>
__device__ float Entry(const Matrix<T>& x, Transposed form, int64_t row, int64_t col) {
  return Widen(form == Transposed::kYes ? *x.At(col, row) : *x.At(row, col));
}

template <typename In, typename Out>
__global__ void PlainGemmKernel(Matrix<In> a, Transposed a_form, Matrix<In> b, Transposed b_form,
                                Matrix<Out> c, Write write) {
  const int64_t depth = a_form == Transposed::kYes ? a.rows : a.cols;
  ForEachCell(c.rows, c.cols, [&](int64_t row, int64_t col) {
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += Entry(a, a_form, row, k) * Entry(b, b_form, k, col);
    Narrow(sum + LoadIfAdding<1>(c.At(row, col), write)[0], *c.At(row, col));
  });
}

}  // namespace

void PlainGemm(Device& device, View a, Transposed a_form, View b, Transposed b_form, View c,
               Write write) {
  const auto launch = [&](auto* kernel) {
    Launch(device, kernel, ThreadForEach(device, c.size()), a, a_form, b, b_form, c, write);
  };
  if (!IsBf16Float(a.dtype)) {
    launch(&PlainGemmKernel<float, float>);
  } else if (!IsBf16Float(c.dtype)) {
    launch(&PlainGemmKernel<Bf16, float>);
  } else {
    launch(&PlainGemmKernel<Bf16, Bf16>);
  }
}

}  // namespace starmoe::cuda
