#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

constexpr int kMaxBackwardThreads = 512;

// What each backward kernel's registers let a multiprocessor hold.
constexpr int kResidentRmsThreads = 1024;
constexpr int kResidentLayerThreads = 512;

// A warp for each row. Unless `a` is null, x is first set to a + b. Each later pass finds the row
// in the cache, and a lane reads only what it wrote.
template <typename T, int N>
__global__ void RmsNormKernel(Matrix<T> a, Matrix<T> b, Matrix<T> x, const float* weight, float eps,
                              Matrix<T> y, float* inverse_rms) {
  for (const int64_t row : AmongWarps(x.rows)) {
    for (const int64_t col : AcrossWarp<N>(a.cols)) {
      Floats<N> sum = Load<N>(a.At(row, col));
      const Floats<N> term = Load<N>(b.At(row, col));
      for (int i = 0; i < N; ++i) sum[i] += term[i];
      Store(sum, x.At(row, col));
    }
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
__global__ void __launch_bounds__(kMaxBackwardThreads, kResidentRmsThreads / kMaxBackwardThreads)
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

// A warp for each row. The variance has a pass of its own, as a large mean would drown it in the
// mean square.
template <typename T, int N>
__global__ void LayerNormKernel(Matrix<T> x, const float* weight, const float* bias, float eps,
                                Matrix<T> y, Matrix<float> moments) {
  for (const int64_t row : AmongWarps(x.rows)) {
    const auto mean_of = [&](auto term) {
      float sum = 0;
      for (const int64_t col : AcrossWarp<N>(x.cols)) {
        const Floats<N> values = Load<N>(x.At(row, col));
        for (int i = 0; i < N; ++i) sum += term(values[i]);
      }
      return WarpReduce<Sum>(sum) / x.cols;
    };
    const float mean = mean_of([](float value) { return value; });
    const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
    const float scale = 1 / sqrtf(variance + eps);
    if (Lane() < 2) *moments.At(row, Lane()) = Lane() == 0 ? mean : scale;
    for (const int64_t col : AcrossWarp<N>(x.cols)) {
      Floats<N> values = Load<N>(x.At(row, col));
      const Floats<N> weights = Load<N>(weight + col);
      const Floats<N> biases = Load<N>(bias + col);
      for (int i = 0; i < N; ++i) values[i] = (values[i] - mean) * scale * weights[i] + biases[i];
      Store(values, y.At(row, col));
    }
  }
}

// Shares the work as RmsNormBackwardKernel does. A row of partials[blocks, 2 * D] holds the
// weight's gradient and then the bias's.
template <typename T, int N>
__global__ void __launch_bounds__(kMaxBackwardThreads, kResidentLayerThreads / kMaxBackwardThreads)
    LayerNormBackwardKernel(Matrix<T> x, const float* weight, Matrix<float> moments, Matrix<T> d_y,
                            Matrix<T> d_x, Write write, Matrix<float> partials) {
  const int64_t col = (int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * N;
  Floats<N> d_weight = {}, d_bias = {};
  for (const int64_t row : AmongBlocks(x.rows)) {
    const float mean = *moments.At(row, 0), scale = *moments.At(row, 1);
    // Calls body(i, the normalized x, its gradient, y's gradient) for N columns from `first` on.
    const auto for_pack = [&](int64_t first, auto body) {
      const Floats<N> values = Load<N>(x.At(row, first));
      const Floats<N> weights = Load<N>(weight + first);
      const Floats<N> gradient = Load<N>(d_y.At(row, first));
      for (int i = 0; i < N; ++i) {
        body(i, (values[i] - mean) * scale, gradient[i] * weights[i], gradient[i]);
      }
    };
    // The normalized row's gradient loses its parts along a row of ones and along that row itself.
    float along_ones = 0, along_normed = 0;
    for (const int64_t first : AcrossBlock<N>(x.cols)) {
      for_pack(first, [&](int, float normed, float d_normed, float) {
        along_ones += d_normed;
        along_normed += d_normed * normed;
      });
    }
    along_ones = BlockReduce<Sum>(along_ones) / x.cols;
    along_normed = BlockReduce<Sum>(along_normed) / x.cols;
    if (col >= x.cols) continue;
    Floats<N> result = LoadIfAdding<N>(d_x.At(row, col), write);
    for_pack(col, [&](int i, float normed, float d_normed, float gradient) {
      result[i] += scale * (d_normed - along_ones - normed * along_normed);
      d_weight[i] += gradient * normed;
      d_bias[i] += gradient;
    });
    Store(result, d_x.At(row, col));
  }
  if (col >= x.cols) return;
  Store(d_weight, partials.At(blockIdx.x, col));
  Store(d_bias, partials.At(blockIdx.x, x.cols + col));
}

class CudaNorm final : public NormKernels {
 public:
  explicit CudaNorm(Device& device) : device_(device) {}

  void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) override {
    AddRmsNorm({}, {}, x, weight, eps, y, inverse_rms);
  }

  void AddRmsNorm(View a, View b, View x, View weight, float eps, View y,
                  View inverse_rms) override {
    WithPacks({x, a, b, weight, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, RmsNormKernel<T, N>, WarpForEach(device_, x.rows), a, b, x,
             weight.Row<float>(), eps, y, inverse_rms.Row<float>());
    });
  }

  void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write,
                       View d_weight) override {
    if (x.size() == 0) return;
    WithPacks({x, weight, d_y, d_x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      const Grid grid = BackwardGrid(x.rows, x.cols / N, kResidentRmsThreads);
      const View partials = device_.ScratchMatrix(DType::kF32, grid.blocks, x.cols);
      Launch(device_, RmsNormBackwardKernel<T, N>, grid, x, weight.Row<float>(),
             inverse_rms.Row<float>(), d_y, d_x, d_x_write, partials);
      AddPartialSums(device_, partials, d_weight);
    });
  }

  void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) override {
    WithPacks({x, weight, bias, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, LayerNormKernel<T, N>, WarpForEach(device_, x.rows), x, weight.Row<float>(),
             bias.Row<float>(), eps, y, moments);
    });
  }

  void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                         View d_weight, View d_bias) override {
    if (x.size() == 0) return;
    WithPacks({x, weight, d_y, d_x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      const Grid grid = BackwardGrid(x.rows, x.cols / N, kResidentLayerThreads);
      const View partials = device_.ScratchMatrix(DType::kF32, grid.blocks, 2 * x.cols);
      Launch(device_, LayerNormBackwardKernel<T, N>, grid, x, weight.Row<float>(), moments, d_y,
             d_x, d_x_write, partials);
      AddPartialSums(device_, partials.Columns(0, x.cols), d_weight);
      AddPartialSums(device_, partials.Columns(x.cols, x.cols), d_bias);
    });
  }

 private:
  // A thread for each pack of a row, and one wave of blocks, since each leaves partial sums.
  Grid BackwardGrid(int64_t rows, int64_t packs, int resident_threads) const {
    const int threads = Min(RoundUp(packs, kWarpLanes), kMaxBackwardThreads);
    const int64_t resident = resident_threads / threads * device_.multiprocessors();
    return {Min(rows, resident), threads, CeilDiv(packs, threads)};
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<NormKernels> NewNormKernels(Device& device) {
  return std::make_unique<CudaNorm>(device);
}

}  // namespace starmoe::cuda
