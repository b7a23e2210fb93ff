#include <memory>

#include "engine/cuda/families.h"
#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

constexpr int kMaxBackwardThreads = 512;

// What the backward kernel's registers let a multiprocessor hold.
constexpr int kResidentBackwardThreads = 1024;

// A warp for each row. The second pass finds the row in the cache.
template <typename T, int N>
__global__ void RmsNormKernel(Matrix<T> x, const float* weight, float eps, Matrix<T> y,
                              float* inverse_rms) {
  for (const int64_t row : AmongWarps(x.rows)) {
    float squares = 0;
    for (const int64_t col : AcrossWarp<N>(x.cols)) {
      const Floats<N> values = Load<N>(x.At(row, col));
      for (int i = 0; i < N; ++i) squares += values[i] * values[i];
    }
    const float scale = 1 / sqrtf(WarpReduce<Sum>(squares) / x.cols + eps);
    if (Lane() == 0) inverse_rms[row] = scale;
    for (const int64_t col : AcrossWarp<N>(x.cols)) {
      Floats<N> values = Load<N>(x.At(row, col));
      const Floats<N> weights = Load<N>(weight + col);
      for (int i = 0; i < N; ++i) values[i] = values[i] * scale * weights[i];
      Store(values, y.At(row, col));
    }
  }
}

// The mean over a row of x * weight * d_y. The whole block must call it.
template <int N, typename T>
__device__ float MeanProduct(const T* x, const float* weight, const T* d_y, int64_t cols) {
  float sum = 0;
  for (const int64_t col : AcrossBlock<N>(cols)) {
    const Floats<N> values = Load<N>(x + col);
    const Floats<N> weights = Load<N>(weight + col);
    const Floats<N> gradient = Load<N>(d_y + col);
    for (int i = 0; i < N; ++i) sum += values[i] * weights[i] * gradient[i];
  }
  return BlockReduce<Sum>(sum) / cols;
}

// A block for each row. A thread keeps the same N columns throughout, so that its share of the
// weight's gradient stays in registers until it goes to the block's row of `partials`. Rows wider
// than a block are split among the slices of the grid.
template <typename T, int N>
__global__ void __launch_bounds__(kMaxBackwardThreads,
                                  kResidentBackwardThreads / kMaxBackwardThreads)
    RmsNormBackwardKernel(Matrix<T> x, const float* weight, const float* inverse_rms, Matrix<T> d_y,
                          Matrix<T> d_x, Write write, Matrix<float> partials) {
  const int64_t col = (int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * N;
  Floats<N> d_weight = {};
  for (const int64_t row : AmongBlocks(x.rows)) {
    const float scale = inverse_rms[row];
    const float along_x = MeanProduct<N>(x.At(row), weight, d_y.At(row), x.cols) * scale * scale;
    if (col >= x.cols) continue;
    Floats<N> result = LoadIfAdding<N>(d_x.At(row, col), write);
    const Floats<N> values = Load<N>(x.At(row, col));
    const Floats<N> weights = Load<N>(weight + col);
    const Floats<N> gradient = Load<N>(d_y.At(row, col));
    for (int i = 0; i < N; ++i) {
      result[i] += scale * (gradient[i] * weights[i] - values[i] * along_x);
      d_weight[i] += gradient[i] * values[i] * scale;
    }
    Store(result, d_x.At(row, col));
  }
  if (col < x.cols) Store(d_weight, partials.At(blockIdx.x, col));
}

class CudaNorm final : public NormKernels {
 public:
  explicit CudaNorm(Device& device) : device_(device) {}

  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    WithPacks({x, weight, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, RmsNormKernel<T, N>, WarpForEach(device_, x.rows), x, weight.Row<float>(),
             eps, y, inverse_rms.Row<float>());
    });
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    if (x.size() == 0) return;
    WithPacks({x, weight, d_y, d_x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      const int threads = Min(RoundUp(x.cols / N, kWarpLanes), kMaxBackwardThreads);
      const int64_t resident = kResidentBackwardThreads / threads * device_.multiprocessors();
      const Grid grid = {Min(x.rows, resident), threads, CeilDiv(x.cols / N, threads)};
      const View partials = device_.ScratchMatrix(DType::kF32, grid.blocks, x.cols);
      Launch(device_, RmsNormBackwardKernel<T, N>, grid, x, weight.Row<float>(),
             inverse_rms.Row<float>(), d_y, d_x, d_x_write, partials);
      AddPartialSums(device_, partials, d_weight);
    });
  }

 private:
  Device& device_;
};

}  // namespace

std::unique_ptr<NormKernels> NewNormKernels(Device& device) {
  return std::make_unique<CudaNorm>(device);
}

}  // namespace starmoe::cuda
