#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

constexpr int kWide = kWidest<float>;

template <int N>
__global__ void SumSquaresKernel(const float* x, int64_t size, float* partials) {
  Floats<N> sums = {};
  for (const int64_t pack : AmongThreads(size / N)) {
    const Floats<N> values = Load<N>(x + pack * N);
    for (int i = 0; i < N; ++i) sums[i] += values[i] * values[i];
  }
  float sum = 0;
  for (int i = 0; i < N; ++i) sum += sums[i];
  sum = BlockReduce<Sum>(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

template <int N>
__global__ void AdamWKernel(AdamWStep step, const float* squares, const float* gradients,
                            float* means, float* variances, float* weights, Bf16* rounded,
                            int64_t size) {
  if (!(*squares < INFINITY)) return;
  const float scale = GradientScale(step.clip_norm, *squares);
  for (const int64_t pack : AmongThreads(size / N)) {
    const int64_t at = pack * N;
    const Floats<N> gradient = Load<N>(gradients + at);
    Floats<N> mean = Load<N>(means + at);
    Floats<N> variance = Load<N>(variances + at);
    Floats<N> weight = Load<N>(weights + at);
    for (int i = 0; i < N; ++i) {
      const float g = gradient[i] * scale;
      mean[i] = step.beta1 * mean[i] + step.one_minus_beta1 * g;
      variance[i] = step.beta2 * variance[i] + step.one_minus_beta2 * g * g;
      const float denominator = sqrtf(variance[i]) * step.variance_scale + step.eps;
      weight[i] = weight[i] * step.decay - step.step_size * mean[i] / denominator;
    }
    Store(mean, means + at);
    Store(variance, variances + at);
    Store(weight, weights + at);
    if (rounded != nullptr) Store(weight, rounded + at);
  }
}

// A block takes one matrix, since its norm must be known before any of it is written.
template <typename T, int N>
__global__ void MuonMomentumKernel(MuonStep step, const float* squares, Matrix<float> gradients,
                                   Matrix<float> momenta, Matrix<T> directions) {
  const bool is_finite = *squares < INFINITY;
  const float share = step.one_minus_momentum * GradientScale(step.clip_norm, *squares);
  for (const int64_t row : AmongBlocks(directions.rows)) {
    float sum = 0;
    for (const int64_t col : AcrossBlock<N>(is_finite ? directions.cols : 0)) {
      const Floats<N> gradient = Load<N>(gradients.At(row, col));
      Floats<N> m = Load<N>(momenta.At(row, col));
      for (int i = 0; i < N; ++i) {
        m[i] = step.momentum * m[i] + share * gradient[i];
        const float x = step.momentum * m[i] + share * gradient[i];
        sum += x * x;
      }
      Store(m, momenta.At(row, col));
    }
    const float norm = fmaxf(sqrtf(BlockReduce<Sum>(sum)), MuonStep::kLeastNorm);
    for (const int64_t col : AcrossBlock<N>(directions.cols)) {
      const Floats<N> gradient = Load<N>(gradients.At(row, col));
      Floats<N> x = Load<N>(momenta.At(row, col));
      for (int i = 0; i < N; ++i)
        x[i] = is_finite ? (step.momentum * x[i] + share * gradient[i]) / norm : 0;
      Store(x, directions.At(row, col));
    }
  }
}

template <typename T, int N>
__global__ void MuonUpdateKernel(MuonStep step, const float* squares, Matrix<T> directions,
                                 Matrix<float> weights, Matrix<Bf16> rounded) {
  if (!(*squares < INFINITY)) return;
  ForEachCell<N>(directions.rows, directions.cols, [&](int64_t row, int64_t col) {
    const Floats<N> x = Load<N>(directions.At(row, col));
    Floats<N> weight = Load<N>(weights.At(row, col));
    for (int i = 0; i < N; ++i) weight[i] = weight[i] * step.decay - step.step_size * x[i];
    Store(weight, weights.At(row, col));
    if (rounded.data != nullptr) Store(weight, rounded.At(row, col));
  });
}

template <typename T, int N>
__global__ void NewtonSchulzFactorKernel(Matrix<T> grams, Matrix<T> squared) {
  ForEachCell<N>(grams.rows, grams.cols, [&](int64_t row, int64_t col) {
    const Floats<N> gram = Load<N>(grams.At(row, col));
    Floats<N> y = Load<N>(squared.At(row, col));
    const int64_t diagonal = row % grams.cols - col;
    for (int i = 0; i < N; ++i) {
      y[i] = (i == diagonal ? MuonStep::kA : 0) + MuonStep::kB * gram[i] + MuonStep::kC * y[i];
    }
    Store(y, squared.At(row, col));
  });
}

// Calls body(part) for the whole packs of a row and again for the few elements after them, so that
// an odd size does not cost the wide accesses. part(view) cuts that range out of a view.
template <typename Body>
void ForPacksAndRest(int64_t size, Body body) {
  const auto run = [&](int64_t first, int64_t count) {
    if (count > 0) body([=](View view) { return view ? view.Columns(first, count) : View(); });
  };
  const int64_t rest = size % kWide;
  run(0, size - rest);
  run(size - rest, rest);
}

class CudaOptimizer final : public OptimizerKernels {
 public:
  explicit CudaOptimizer(Device& device) : device_(device) {}

  void AddSquares(View x, View total) override {
    ForPacksAndRest(x.cols, [&](auto part) { AddSquaresOfPart(part(x), total); });
  }

  void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
             View weight, View rounded) override {
    ForPacksAndRest(weight.cols, [&](auto part) {
      UpdatePart(step, squares, part(gradient), part(mean), part(variance), part(weight),
                 part(rounded));
    });
  }

  void MuonMomentum(const MuonStep& step, View squares, View gradient, View momentum,
                    View direction) override {
    WithPacks({direction, gradient, momentum}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, MuonMomentumKernel<T, N>, BlockForEach(device_, direction.rows), step,
             squares.Row<float>(), gradient, momentum, direction);
    });
  }

  void MuonUpdate(const MuonStep& step, View squares, View direction, View weight,
                  View rounded) override {
    WithPacks({direction, weight, rounded}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, MuonUpdateKernel<T, N>, ThreadForEach(device_, direction.size() / N), step,
             squares.Row<float>(), direction, weight, rounded);
    });
  }

  void NewtonSchulzFactor(View gram, View squared) override {
    WithPacks({gram, squared}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, NewtonSchulzFactorKernel<T, N>, ThreadForEach(device_, gram.size() / N), gram,
             squared);
    });
  }

 private:
  void AddSquaresOfPart(View x, View total) {
    WithWidth<kWide>({x}, [&]<int N>(Width<N>) {
      const Grid grid = ThreadForEach(device_, x.cols / N);
      const View partials = device_.ScratchMatrix(DType::kF32, grid.blocks, 1);
      Launch(device_, SumSquaresKernel<N>, grid, x.Row<float>(), x.cols, partials.Row<float>());
      AddPartialSums(device_, partials, total);
    });
  }

  void UpdatePart(const AdamWStep& step, View squares, View gradient, View mean, View variance,
                  View weight, View rounded) {
    WithWidth<kWide>({gradient, mean, variance, weight, rounded}, [&]<int N>(Width<N>) {
      Launch(device_, AdamWKernel<N>, ThreadForEach(device_, weight.cols / N), step,
             squares.Row<float>(), gradient.Row<float>(), mean.Row<float>(), variance.Row<float>(),
             weight.Row<float>(), rounded.Row<Bf16>(), weight.cols);
    });
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<OptimizerKernels> NewOptimizerKernels(Device& device) {
  return std::make_unique<CudaOptimizer>(device);
}

}  // namespace starmoe::cuda
