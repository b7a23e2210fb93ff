#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

// A block takes a strip of columns one 32-byte sector wide, which suits as few as 8 experts.
constexpr int kStripCols = 8;
constexpr int kReducedRows = kBlockThreads / kStripCols;

template <typename Op>
__global__ void ReduceEachRow(Matrix<float> x, float* y) {
  for (const int64_t row : AmongWarps(x.rows)) {
    float value = Op::kIdentity;
    for (const int64_t col : AcrossWarp(x.cols)) value = Op::Of(value, *x.At(row, col));
    value = WarpReduce<Op>(value);
    if (Lane() == 0) y[row] = value;
  }
}

// Each slice of the grid reduces its share of the rows of x to one row of y.
template <typename Op>
__global__ void ReduceEachColumn(Matrix<float> x, Matrix<float> y, Write write) {
  __shared__ float strip[kReducedRows][kStripCols];
  const int strip_row = threadIdx.x / kStripCols;
  const int strip_col = threadIdx.x % kStripCols;
  const int64_t col = int64_t{blockIdx.x} * kStripCols + strip_col;
  const Steps rows = {blockIdx.y * kReducedRows + strip_row, col < x.cols ? x.rows : 0,
                      gridDim.y * kReducedRows};
  float value = Op::kIdentity;
  for (const int64_t row : rows) value = Op::Of(value, *x.At(row, col));
  strip[strip_row][strip_col] = value;
  __syncthreads();
  if (strip_row > 0 || col >= x.cols) return;
  for (int row = 1; row < kReducedRows; ++row) value = Op::Of(value, strip[row][strip_col]);
  float* result = y.At(blockIdx.y, col);
  *result = write == Write::kAdd ? *result + value : value;
}

// Each block reduces its share of x to one element of y.
template <typename Op>
__global__ void ReduceAll(const float* x, int64_t size, float* y) {
  float value = Op::kIdentity;
  for (const int64_t i : AmongThreads(size)) value = Op::Of(value, x[i]);
  value = BlockReduce<Op>(value);
  if (threadIdx.x == 0) y[blockIdx.x] = value;
}

template <typename Op>
void ReduceColumns(Device& device, View x, View y, Write write) {
  const Grid grid = {CeilDiv(x.cols, kStripCols), kBlockThreads, y.rows};
  Launch(device, ReduceEachColumn<Op>, grid, x, y, write);
}

template <typename Op>
void ReduceWith(Device& device, View x, View y) {
  if (y.size() == 1) {
    const Grid grid = ThreadForEach(device, x.size());
    float* partials = device.ScratchMatrix(DType::kF32, 1, grid.blocks).Row<float>();
    Launch(device, ReduceAll<Op>, grid, x.Row<float>(), x.size(), partials);
    Launch(device, ReduceAll<Op>, {1}, partials, grid.blocks, y.Row<float>());
  } else if (y.cols == 1) {
    Launch(device, ReduceEachRow<Op>, WarpForEach(device, x.rows), x, y.Row<float>());
  } else {
    const int64_t slices = Min(CeilDiv(x.rows, kReducedRows), 2 * device.multiprocessors());
    const View partials = device.ScratchMatrix(DType::kF32, slices, x.cols);
    ReduceColumns<Op>(device, x, partials, Write::kReplace);
    ReduceColumns<Op>(device, partials, y, Write::kReplace);
  }
}

}  // namespace

void Reduce(Device& device, ReduceOp op, View x, View y) {
  op == ReduceOp::kSum ? ReduceWith<Sum>(device, x, y) : ReduceWith<Max>(device, x, y);
}

void AddPartialSums(Device& device, View partials, View y, Write write) {
  ReduceColumns<Sum>(device, partials, y, write);
}

}  // namespace starmoe::cuda
