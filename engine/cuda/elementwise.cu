#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

template <typename From, typename To, int N>
__global__ void CopyKernel(Matrix<From> from, Matrix<To> to, Write write) {
  ForEachCell<N>(to.rows, to.cols, [&](int64_t row, int64_t col) {
    Floats<N> values = Load<N>(from.At(row, col));
    if (write == Write::kAdd) {
      const Floats<N> old = Load<N>(to.At(row, col));
      for (int i = 0; i < N; ++i) values[i] += old[i];
    }
    Store(values, to.At(row, col));
  });
}

template <typename T, int N>
__global__ void AddKernel(const T* a, const T* b, T* y, int64_t size) {
  for (const int64_t pack : AmongThreads(size / N)) {
    Floats<N> sum = Load<N>(a + pack * N);
    const Floats<N> other = Load<N>(b + pack * N);
    for (int i = 0; i < N; ++i) sum[i] += other[i];
    Store(sum, y + pack * N);
  }
}

// A gated unit's output, and its slopes by the two inputs.
struct Gated {
  float y, by_gate, by_up;
};

// Unlike fminf and fmaxf, these comparisons let a NaN through.
__device__ __forceinline__ Gated GatedAt(const Glu& glu, float gate, float up) {
  const bool clips_gate = gate > glu.limit, clips_up = fabsf(up) > glu.limit;
  const float g = clips_gate ? glu.limit : gate, bend = glu.cubic * g * g;
  const float u = (clips_up ? copysignf(glu.limit, up) : up) + glu.shift;
  const float sigmoid = Apply(UnaryOp::kSigmoid, g * (glu.linear + bend));
  const float opened = glu.is_sigmoid ? sigmoid : g * sigmoid;
  const float slope =
      opened * (1 - sigmoid) * (glu.linear + 3 * bend) + (glu.is_sigmoid ? 0 : sigmoid);
  return {u * opened, clips_gate ? 0 : u * slope, clips_up ? 0 : opened};
}

template <typename T, int N>
__global__ void GatedUnitKernel(Glu glu, Matrix<T> gate_up, Matrix<T> y, const int32_t* used_rows) {
  ForEachCell<N>(RowsInUse(y.rows, used_rows), y.cols, [&](int64_t row, int64_t col) {
    const Floats<N> gate = Load<N>(gate_up.At(row, col));
    Floats<N> values = Load<N>(gate_up.At(row, y.cols + col));
    for (int i = 0; i < N; ++i) values[i] = GatedAt(glu, gate[i], values[i]).y;
    Store(values, y.At(row, col));
  });
}

template <typename T, int N>
__global__ void GatedUnitBackwardKernel(Glu glu, Matrix<T> gate_up, Matrix<T> d_y,
                                        Matrix<T> d_gate_up, const int32_t* used_rows) {
  ForEachCell<N>(RowsInUse(d_y.rows, used_rows), d_y.cols, [&](int64_t row, int64_t col) {
    const Floats<N> gate = Load<N>(gate_up.At(row, col));
    const Floats<N> up = Load<N>(gate_up.At(row, d_y.cols + col));
    const Floats<N> gradient = Load<N>(d_y.At(row, col));
    Floats<N> d_gate, d_up;
    for (int i = 0; i < N; ++i) {
      const Gated unit = GatedAt(glu, gate[i], up[i]);
      d_gate[i] = gradient[i] * unit.by_gate;
      d_up[i] = gradient[i] * unit.by_up;
    }
    Store(d_gate, d_gate_up.At(row, col));
    Store(d_up, d_gate_up.At(row, d_y.cols + col));
  });
}

template <typename T, int N>
__global__ void FillKernel(Matrix<T> y, float value) {
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = value;
  ForEachCell<N>(y.rows, y.cols, [&](int64_t row, int64_t col) { Store(values, y.At(row, col)); });
}

__global__ void DrawKernel(Noise noise, const int32_t* sequence, const int32_t* position,
                           Matrix<float> y) {
  ForEachCell(y.rows, y.cols, [&](int64_t row, int64_t col) {
    *y.At(row, col) = noise.At(sequence[row], position[row], col, y.cols);
  });
}

__global__ void UnaryKernel(UnaryOp op, const float* x, float* y, int64_t size) {
  for (const int64_t i : AmongThreads(size)) y[i] = Apply(op, x[i]);
}

__device__ float Repeated(const Matrix<float>& x, int64_t row, int64_t col) {
  return *x.At(x.rows == 1 ? 0 : row, x.cols == 1 ? 0 : col);
}

__global__ void BinaryKernel(BinaryOp op, Matrix<float> a, Matrix<float> b, Matrix<float> y) {
  ForEachCell(y.rows, y.cols, [&](int64_t row, int64_t col) {
    *y.At(row, col) = Apply(op, Repeated(a, row, col), Repeated(b, row, col));
  });
}

__global__ void SoftmaxKernel(Matrix<float> x, Matrix<float> y, float* log_sum_exp) {
  for (const int64_t row : AmongWarps(x.rows)) {
    float largest = -INFINITY;
    for (const int64_t col : AcrossWarp(x.cols)) largest = fmaxf(largest, *x.At(row, col));
    largest = WarpReduce<Max>(largest);
    float sum = 0;
    for (const int64_t col : AcrossWarp(x.cols)) sum += expf(*x.At(row, col) - largest);
    sum = WarpReduce<Sum>(sum);
    for (const int64_t col : AcrossWarp(x.cols)) {
      *y.At(row, col) = expf(*x.At(row, col) - largest) / sum;
    }
    if (Lane() == 0) log_sum_exp[row] = largest + logf(sum);
  }
}

// A warp for each row or column, which it takes 32 elements at a time.
__global__ void CumulativeSumKernel(Scan scan, Matrix<float> x, Matrix<float> y) {
  const int64_t length = scan.axis == 0 ? x.rows : x.cols;
  for (const int64_t line : AmongWarps(scan.axis == 0 ? x.cols : x.rows)) {
    float total = 0;
    for (const int64_t i : AcrossWarp(RoundUp(length, kWarpLanes))) {
      const int64_t along = scan.reversed ? length - 1 - i : i;
      const int64_t row = scan.axis == 0 ? along : line, col = scan.axis == 0 ? line : along;
      float sum = i < length ? *x.At(row, col) : 0;
      for (int distance = 1; distance < kWarpLanes; distance *= 2) {
        const float before = __shfl_up_sync(kAllLanes, sum, distance);
        if (Lane() >= distance) sum += before;
      }
      if (i < length) *y.At(row, col) = total + sum;
      total += __shfl_sync(kAllLanes, sum, kWarpLanes - 1);
    }
  }
}

__global__ void TrilKernel(Matrix<float> x, Matrix<float> y) {
  ForEachCell(y.rows, y.cols, [&](int64_t row, int64_t col) {
    *y.At(row, col) = col <= row ? *x.At(row, col) : 0;
  });
}

template <typename From, typename To>
void CopyAs(Device& device, View from, View to, Write write) {
  constexpr int kWide = sizeof(From) < sizeof(To) ? kWidest<From> : kWidest<To>;
  WithWidth<kWide>({from, to}, [&]<int N>(Width<N>) {
    Launch(device, CopyKernel<From, To, N>, ThreadForEach(device, to.size() / N), from, to, write);
  });
}

class CudaElementwise final : public ElementwiseKernels {
 public:
  explicit CudaElementwise(Device& device) : device_(device) {}

  void Copy(View from, View to, Write write) override {
    if (from.contiguous() && to.contiguous()) {
      from = Flat(from);
      to = Flat(to);
    }
    WithType(from.dtype, [&]<typename From>(Type<From>) {
      WithType(to.dtype,
               [&]<typename To>(Type<To>) { CopyAs<From, To>(device_, from, to, write); });
    });
  }

  void Add(View a, View b, View y) override {
    WithPacks({Flat(a), Flat(b), Flat(y)}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, AddKernel<T, N>, Cells(y, N), a.Row<T>(), b.Row<T>(), y.Row<T>(), y.size());
    });
  }

  void GatedUnit(const Glu& glu, View gate_up, View y, View used_rows) override {
    WithPacks({gate_up, y}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, GatedUnitKernel<T, N>, Cells(y, N), glu, gate_up, y,
             used_rows.Row<int32_t>());
    });
  }

  void GatedUnitBackward(const Glu& glu, View gate_up, View d_y, View d_gate_up,
                         View used_rows) override {
    WithPacks({gate_up, d_y, d_gate_up}, [&]<typename T, int N>(Type<T>, Width<N>) {
      Launch(device_, GatedUnitBackwardKernel<T, N>, Cells(d_y, N), glu, gate_up, d_y, d_gate_up,
             used_rows.Row<int32_t>());
    });
  }

  void Fill(View y, float value) override { cuda::Fill(device_, y, value); }

  void Draw(const Noise& noise, View sequence, View position, View y) override {
    Launch(device_, DrawKernel, Cells(y), noise, sequence.Row<int32_t>(), position.Row<int32_t>(),
           y);
  }

  void Unary(UnaryOp op, View x, View y) override {
    Launch(device_, UnaryKernel, Cells(y), op, x.Row<float>(), y.Row<float>(), y.size());
  }

  void Binary(BinaryOp op, View a, View b, View y) override {
    Launch(device_, BinaryKernel, Cells(y), op, a, b, y);
  }

  void Reduce(ReduceOp op, View x, View y) override { cuda::Reduce(device_, op, x, y); }

  void Softmax(View x, View y, View log_sum_exp) override {
    Launch(device_, SoftmaxKernel, WarpForEach(device_, x.rows), x, y, log_sum_exp.Row<float>());
  }

  void CumulativeSum(Scan scan, View x, View y) override {
    Launch(device_, CumulativeSumKernel, WarpForEach(device_, scan.axis == 0 ? x.cols : x.rows),
           scan, x, y);
  }

  void Tril(View x, View y) override { Launch(device_, TrilKernel, Cells(y), x, y); }

 private:
  Grid Cells(View view, int width = 1) const { return ThreadForEach(device_, view.size() / width); }

  Device& device_;
};

}  // namespace

void Fill(Device& device, View y, float value) {
  if (y.contiguous()) y = Flat(y);
  WithPacks({y}, [&]<typename T, int N>(Type<T>, Width<N>) {
    Launch(device, FillKernel<T, N>, ThreadForEach(device, y.size() / N), y, value);
  });
}

std::unique_ptr<ElementwiseKernels> NewElementwiseKernels(Device& device) {
  return std::make_unique<CudaElementwise>(device);
}

}  // namespace starmoe::cuda
