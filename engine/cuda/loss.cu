#include <cfloat>
#include <memory>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/pack.cuh"
#include "engine/cuda/reduce.cuh"

namespace starmoe::cuda {
namespace {

// Large blocks keep few rows in flight, so that the second pass finds its row in the L2 cache.
constexpr int kMaxThreads = 1024;
constexpr int kPacksPerThread = 4;

// Calls body(Width<N>(), col) for the thread's share of a row: wide packs for the aligned middle,
// and single elements for the two ends. A vocabulary of any size thus gets wide accesses.
template <typename T, typename Body>
__device__ void ForEachPackOfRow(const T* row, int cols, Body body) {
  constexpr int kWide = kWidest<T>;
  const int head = Min(cols, -reinterpret_cast<uintptr_t>(row) % kAccessBytes / sizeof(T));
  const int tail = head + (cols - head) / kWide * kWide;
  const int thread = threadIdx.x;
  for (int col = head + thread * kWide; col < tail; col += blockDim.x * kWide) {
    body(Width<kWide>(), col);
  }
  if (thread < head) body(Width<1>(), thread);
  if (tail + thread < cols) body(Width<1>(), tail + thread);
}

// exp2f is one instruction, where expf first reduces its argument. The product rounds no worse than
// x did.
__device__ float FastExp(float x) { return exp2f(x * 1.44269504F); }

__device__ float Capped(float logit, float cap) {
  return cap > 0 ? cap * tanhf(logit / cap) : logit;
}

// The sum of exp(logit - largest).
struct Normalizer {
  float largest, sum;
};

template <typename T>
__device__ Normalizer NormalizerOf(const T* row, int cols, float cap) {
  float largest = -FLT_MAX;  // Finite, so that a logit of minus infinity gives no NaN.
  float sum = 0;
  ForEachPackOfRow(row, cols, [&]<int N>(Width<N>, int col) {
    Floats<N> values = Load<N>(row + col);
    for (int i = 0; i < N; ++i) values[i] = Capped(values[i], cap);
    const float previous = largest;
    for (int i = 0; i < N; ++i) largest = fmaxf(largest, values[i]);
    sum *= FastExp(previous - largest);
    for (int i = 0; i < N; ++i) sum += FastExp(values[i] - largest);
  });
  const float overall = BlockReduce<Max>(largest);
  return {overall, BlockReduce<Sum>(sum * FastExp(largest - overall))};
}

// A block for each row.
template <typename T>
__global__ void __launch_bounds__(kMaxThreads)
    CrossEntropyKernel(T* logits, int cols, int64_t stride, float cap, const int32_t* targets,
                       float gradient_scale, float* losses) {
  T* row = logits + blockIdx.x * stride;
  const int target = targets[blockIdx.x];
  if (target < 0) {
    if (threadIdx.x == 0) losses[blockIdx.x] = 0;
    if (gradient_scale == 0) return;
    ForEachPackOfRow(row, cols, [&]<int N>(Width<N>, int col) { Store(Floats<N>{}, row + col); });
    return;
  }

  // Read before the barriers of the reduction, after which the row is overwritten.
  const float target_logit = Capped(Widen(row[target]), cap);
  const Normalizer normalizer = NormalizerOf(row, cols, cap);
  if (threadIdx.x == 0) {
    losses[blockIdx.x] = normalizer.largest - target_logit + logf(normalizer.sum);
  }
  if (gradient_scale == 0) return;

  const float scale = gradient_scale / normalizer.sum;
  ForEachPackOfRow(row, cols, [&]<int N>(Width<N>, int col) {
    Floats<N> values = Load<N>(row + col);
    for (int i = 0; i < N; ++i) {
      const float logit = Capped(values[i], cap);
      values[i] = FastExp(logit - normalizer.largest) * scale;
      if (col + i == target) values[i] -= gradient_scale;
      if (cap > 0) values[i] *= 1 - logit * logit / (cap * cap);
    }
    Store(values, row + col);
  });
}

class CudaLoss final : public LossKernels {
 public:
  explicit CudaLoss(Device& device) : device_(device) {}

  void CrossEntropy(View logits, float cap, View targets, float gradient_scale,
                    View losses) override {
    WithType(logits.dtype, [&]<typename T>(Type<T>) {
      const int64_t wanted = logits.cols / (kPacksPerThread * kWidest<T>)+1;
      const int threads = Min(RoundUp(wanted, kWarpLanes), kMaxThreads);
      Launch(device_, CrossEntropyKernel<T>, {logits.rows, threads}, logits.Row<T>(),
             static_cast<int>(logits.cols), logits.stride, cap, targets.Row<int32_t>(),
             gradient_scale, losses.Row<float>());
    });
  }

 private:
  Device& device_;
};

}  // namespace

std::unique_ptr<LossKernels> NewLossKernels(Device& device) {
  return std::make_unique<CudaLoss>(device);
}

}  // namespace starmoe::cuda
