#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>

#include "engine/cuda/dropout.cuh"
#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

// A block of SumRowsKernel takes a strip of columns, 128 bytes wide if they are aligned.
constexpr int kStripPacks = 8;
constexpr int kStripRows = kBlockThreads / kStripPacks;

// Fewer rows for each thread would not repay the block's reduction.
constexpr int kLeastRowsToSum = 8;

constexpr int kChannels = 3;

// `offsets` is as in Groups, or null for one group of all the rows.
struct RowGroups {
  const int32_t* offsets;
  int count;
  int64_t rows;

  // Returns a group's first row. `group` may be `count`, for the end of the last.
  __device__ int64_t Start(int group) const {
    return offsets != nullptr ? offsets[group] : group * rows;
  }

  // The last group to start at or before the row, which is thus not an empty one.
  __device__ int Of(int64_t row) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (offsets[middle] <= row) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

RowGroups GroupsOf(View x, View offsets) {
  return {offsets.Row<int32_t>(), offsets ? static_cast<int>(offsets.cols - 1) : 1, x.rows};
}

// Sets each element of y to formula(x + bias, dropout's factor, other), where `other` is the
// operand's element, or zero. Threads look up their row's group, so that uneven groups cost no more
// than even ones.
template <typename T, int N, typename Formula>
__global__ void EpilogueKernel(Matrix<T> x, Matrix<float> bias, RowGroups groups, Dropper dropper,
                               Matrix<T> operand, Formula formula, Matrix<T> y) {
  ForEachCell<N>(groups.Start(groups.count), x.cols, [&](int64_t row, int64_t col) {
    Floats<N> values = Load<N>(x.At(row, col));
    const Floats<N> biases =
        bias.data != nullptr ? Load<N>(bias.At(groups.Of(row), col)) : Floats<N>{};
    const Floats<N> others = operand.data != nullptr ? Load<N>(operand.At(row, col)) : Floats<N>{};
    const RowKey key = dropper.KeyOf(row);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const bool kept = dropper.rate == 0 || key.Keeps(col + i, dropper.rate);
      values[i] = formula(values[i] + biases[i], kept ? dropper.kept_factor : 0, others[i]);
    }
    Store(values, y.At(row, col));
  });
}

// A block for each strip of each group. Each slice of the grid sums its share of the group's rows
// into its own row of partials[slices, groups * C].
template <typename T, int N>
__global__ void SumRowsKernel(Matrix<T> x, RowGroups groups, Matrix<float> partials) {
  constexpr int kStripCols = kStripPacks * N;
  __shared__ float strip[kStripRows][kStripCols + 1];  // The extra column spreads the banks.
  const int strip_row = threadIdx.x / kStripPacks;
  const int strip_col = threadIdx.x % kStripPacks * N;
  const unsigned strips = gridDim.x / groups.count;
  const int group = blockIdx.x / strips;
  const int64_t first_col = int64_t{blockIdx.x % strips} * kStripCols;

  const int64_t col = first_col + strip_col;
  const Steps rows = {groups.Start(group) + blockIdx.y * kStripRows + strip_row,
                      col < x.cols ? groups.Start(group + 1) : 0, gridDim.y * kStripRows};
  Floats<N> sums = {};
  for (const int64_t row : rows) {
    const Floats<N> values = Load<N>(x.At(row, col));
    for (int i = 0; i < N; ++i) sums[i] += values[i];
  }
  for (int i = 0; i < N; ++i) strip[strip_row][strip_col + i] = sums[i];
  __syncthreads();

  for (const int64_t j : AcrossBlock(Min(kStripCols, x.cols - first_col))) {
    float sum = 0;
    for (int row = 0; row < kStripRows; ++row) sum += strip[row][j];
    *partials.At(blockIdx.y, group * x.cols + first_col + j) = sum;
  }
}

__device__ float NormalCdf(float x) { return Apply(UnaryOp::kNormalCdf, x); }
__device__ float NormalDensity(float x) { return 0.39894228F * expf(-0.5F * x * x); }

struct AddResidual {
  __device__ float operator()(float z, float factor, float residual) const {
    return z * factor + residual;
  }
};

struct GeluValue {
  DropPlace place;

  __device__ float operator()(float z, float factor, float) const {
    return z * factor * NormalCdf(place == DropPlace::kBefore ? z * factor : z);
  }
};

struct GeluGradient {
  DropPlace place;

  __device__ float operator()(float z, float factor, float d_y) const {
    const float value = place == DropPlace::kBefore ? z * factor : z;
    return d_y * factor * (NormalCdf(value) + value * NormalDensity(value));
  }
};

template <typename T, int N>
__global__ void DropoutKernel(Matrix<T> x, Dropper dropper, DropUnit unit, Matrix<T> y,
                              const int32_t* used_rows) {
  ForEachCell<N>(RowsInUse(y.rows, used_rows), y.cols, [&](int64_t row, int64_t col) {
    const RowKey key = dropper.KeyOf(row);
    Floats<N> values = Load<N>(x.At(row, col));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const bool kept = key.Keeps(unit == DropUnit::kRow ? 0 : col + i, dropper.rate);
      values[i] = kept ? values[i] * dropper.kept_factor : 0;
    }
    Store(values, y.At(row, col));
  });
}

// A thread reads N pixels of one line of a patch, and writes them to each channel.
template <typename T, int N>
__global__ void ExtractPatchesKernel(Matrix<uint32_t> pixels, int patch, PixelScale scale,
                                     Matrix<T> y) {
  const int area = patch * patch;
  const int64_t across = pixels.cols / patch;
  ForEachCell<N>(y.rows, area, [&](int64_t row, int within) {
    const uint32_t* from =
        pixels.At(row / across * patch + within / patch, row % across * patch + within % patch);
    const auto words = *reinterpret_cast<const Words<uint32_t, N>*>(from);
    uint32_t colours[N];
    memcpy(colours, &words, sizeof(words));
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      Floats<N> values;
      for (int i = 0; i < N; ++i) {
        const float byte = colours[i] >> 8 * channel & 0xffU;
        values[i] = byte * scale.scale[channel] + scale.shift[channel];
      }
      Store(values, y.At(row, channel * area + within));
    }
  });
}

class CudaEncoder final : public EncoderKernels {
 public:
  explicit CudaEncoder(Device& device) : device_(device) {}

  void AddBias(View x, const Epilogue& epilogue, View residual) override {
    RunEpilogue(x, epilogue, residual, AddResidual(), x);
  }

  void SumRows(View x, View offsets, View sums, Write write) override {
    if (sums.size() == 0) return;
    const RowGroups groups = GroupsOf(x, offsets);
    WithPacks({x}, [&]<typename T, int N>(Type<T>, Width<N>) {
      // The host does not know the groups' sizes, so it slices them as if they were even.
      const int64_t blocks = groups.count * CeilDiv(x.cols, kStripPacks * N);
      const int64_t worthwhile = CeilDiv(x.rows, groups.count * kStripRows * kLeastRowsToSum);
      const int64_t most = CeilDiv(16 * device_.multiprocessors(), blocks);
      const Grid grid = {blocks, kBlockThreads, std::clamp<int64_t>(worthwhile, 1, most)};
      const View partials = device_.ScratchMatrix(DType::kF32, grid.slices, sums.size());
      Launch(device_, SumRowsKernel<T, N>, grid, x, groups, partials);
      AddPartialSums(device_, partials, Flat(sums), write);
    });
  }

  void Gelu(View x, const Epilogue& epilogue, DropPlace place, View y) override {
    RunEpilogue(x, epilogue, {}, GeluValue{place}, y);
  }

  void GeluBackward(View x, const Epilogue& epilogue, DropPlace place, View d_y,
                    View d_x) override {
    RunEpilogue(x, epilogue, d_y, GeluGradient{place}, d_x);
  }

  void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) override {
    WithPacks({x, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, DropoutKernel<T, N>, Cells(y, N), x, mask, unit, y, used_rows.Row<int32_t>());
    });
  }

  void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) override {
    // A pack must lie within one line of a patch.
    WithPacks({y.Columns(0, patch), pixels}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, ExtractPatchesKernel<T, N>, Cells(pixels, N), pixels, static_cast<int>(patch),
             scale, y);
    });
  }

 private:
  template <typename Formula>
  void RunEpilogue(View x, const Epilogue& epilogue, View operand, Formula formula, View y) {
    WithPacks({x, epilogue.bias, operand, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, EpilogueKernel<T, N, Formula>, Cells(x, N), x, epilogue.bias,
             GroupsOf(x, epilogue.offsets), epilogue.dropout, operand, formula, y);
    });
  }

  Grid Cells(View view, int width) const { return ThreadForEach(device_, view.size() / width); }

  Device& device_;
};

}  // namespace

std::unique_ptr<EncoderKernels> NewEncoderKernels(Device& device) {
  return std::make_unique<CudaEncoder>(device);
}

}  // namespace starmoe::cuda
