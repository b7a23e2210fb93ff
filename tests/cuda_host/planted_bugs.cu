#include "engine/cuda/grid.cuh"
#include "engine/cuda/pack.cuh"
#include "tests/cuda_host/planted_bugs.h"

namespace starmoe::cuda {
namespace {

constexpr int kThreads = 64;

__global__ void BarrierBeforeRead(float* x, float* y, bool planted) {
  __shared__ float values[kThreads];
  values[threadIdx.x] = 0;
  __syncthreads();
  values[threadIdx.x] = x[threadIdx.x];
  if (!planted) __syncthreads();
  y[threadIdx.x] = values[kThreads - 1 - threadIdx.x];
}

// The thread that overwrites the value is itself one of its readers, and neither first nor last.
__global__ void BarrierBeforeReuse(float* x, float* y, bool planted) {
  __shared__ float value;
  if (threadIdx.x == 0) value = x[0];
  __syncthreads();
  const float sum = __shfl_xor_sync(kAllLanes, value, 1);
  if (!planted) __syncthreads();
  if (threadIdx.x == 7) value = sum;
  __syncthreads();
  y[threadIdx.x] = value;
}

__global__ void ShuffleForWarpBarrier(float* x, float* y, bool planted) {
  __shared__ float values[kThreads];
  values[threadIdx.x] = x[threadIdx.x];
  planted ? void(__shfl_sync(kAllLanes, 0, 0)) : __syncwarp();
  y[threadIdx.x] = values[threadIdx.x ^ 1];
}

__global__ void WarpBarrierForBlockBarrier(float* x, float* y, bool planted) {
  x[threadIdx.x] = 1;
  planted ? __syncwarp() : __syncthreads();
  y[threadIdx.x] = x[threadIdx.x ^ kWarpLanes];
}

__global__ void RaceBetweenBlocks(float* x, float* /*y*/, bool planted) {
  __syncthreads();
  x[threadIdx.x + (planted ? 0 : blockIdx.x * kThreads)] += 1;
  __syncthreads();
}

__global__ void PlainAddForAtomic(float* x, float* /*y*/, bool planted) {
  planted ? void(*x += 1) : void(atomicAdd(x, 1.0F));
}

__global__ void ReadAmongAtomics(float* x, float* y, bool planted) {
  atomicAdd(x, 1.0F);
  if (!planted) __syncthreads();
  if (threadIdx.x == 7) y[0] = *x;
}

// What the other block left there does not count.
__global__ void UnwrittenSharedMemory(float* x, float* y, bool planted) {
  __shared__ float value;
  if (threadIdx.x == 0 && (blockIdx.x == 0 || !planted)) value = x[0];
  __syncthreads();
  y[blockIdx.x * kThreads + threadIdx.x] = value;
}

__global__ void UnwrittenDeviceMemory(float* x, float* y, bool planted) {
  y[threadIdx.x] = (planted ? y : x)[threadIdx.x] + 1;
}

__global__ void WritePastTheEnd(float* /*x*/, float* y, bool planted) {
  y[kPlantedFloats - 1 - threadIdx.x + planted] = 1;
}

__global__ void ReadBeforeTheStart(float* x, float* y, bool planted) {
  y[threadIdx.x] = x[static_cast<int>(threadIdx.x) - planted];
}

__global__ void WideReadPastTheEnd(float* x, float* y, bool planted) {
  const Bf16* halves = reinterpret_cast<const Bf16*>(x);
  y[threadIdx.x] = Load<8>(halves + 8 * (threadIdx.x + planted))[7];
}

__global__ void SharedArrayOverrun(float* x, float* y, bool planted) {
  __shared__ float values[kThreads];
  values[threadIdx.x + planted] = x[0];
  __syncthreads();
  y[threadIdx.x] = values[1];
}

__global__ void MisalignedWideRead(float* x, float* y, bool planted) {
  y[threadIdx.x] = Load<4>(x + (planted ? 2 : 4))[0];
}

__global__ void IndexOverflow(float* x, float* y, bool planted) {
  const int row = 65536 + static_cast<int>(x[0]);
  y[threadIdx.x] = planted ? row * 51200 : row * int64_t{51200};
}

__global__ void BarrierInBranches(float* /*x*/, float* /*y*/, bool planted) {
  // NOLINTNEXTLINE(bugprone-branch-clone): two barriers that look like one are the bug.
  if (planted && threadIdx.x < kWarpLanes) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

__global__ void ExitBeforeBarrier(float* /*x*/, float* /*y*/, bool planted) {
  if (planted && threadIdx.x >= kWarpLanes) return;
  __syncthreads();
}

__global__ void ShuffleInBranch(float* /*x*/, float* /*y*/, bool planted) {
  if (!planted || threadIdx.x % 2 == 0) __shfl_sync(kAllLanes, 0, 0);
}

__global__ void CopyOne(const float* from, float* to) {
  if (threadIdx.x == 0 && blockIdx.x == 0 && blockIdx.y == 0) *to = *from;
}

template <auto kKernel, int kBlocks = 1>
void Run(Device& device, float* x, float* y, bool planted) {
  Launch(device, kKernel, {kBlocks, kThreads}, x, y, planted);
}

void HostPointerToKernel(Device& device, float* x, float* y, bool planted) {
  float on_host = 0;
  Launch(device, CopyOne, {1}, planted ? &on_host : x, y);
  device.Synchronize();
}

void HostReadsDevice(Device& device, float* x, float* y, bool planted) {
  float value = 0;
  planted ? void(value = *x) : device.Download(x, &value, sizeof(value));
  device.Upload(&value, y, sizeof(value));
}

void UseAfterFree(Device& device, float* x, float* /*y*/, bool planted) {
  DeviceBuffer buffer = device.Allocate(sizeof(float));
  float* data = static_cast<float*>(buffer.get());
  if (planted) buffer.reset();
  const DeviceBuffer next = device.Allocate(sizeof(float));
  Launch(device, CopyOne, {1}, x, data);
}

void EmptyGrid(Device& device, float* x, float* y, bool planted) {
  const cudaLaunchConfig_t config = {dim3(planted ? 0 : 1), dim3(1), 0, device.Stream()};
  cudaLaunchKernelEx(&config, CopyOne, x, y);
}

void TallGrid(Device& device, float* x, float* y, bool planted) {
  Launch(device, CopyOne, {1, 1, 65535 + planted}, x, y);
}

void LargeBlock(Device& device, float* x, float* y, bool planted) {
  Launch(device, CopyOne, {1, 1024 + planted}, x, y);
}

void DefaultStream(Device& device, float* /*x*/, float* y, bool planted) {
  cudaMemsetAsync(y, 0, sizeof(float), planted ? nullptr : device.Stream());
}

void UploadTooLong(Device& device, float* /*x*/, float* y, bool planted) {
  const float values[kPlantedFloats + 1] = {};
  device.Upload(values, y, (kPlantedFloats + planted) * sizeof(float));
}

constexpr PlantedBug kBugs[] = {
    {"BarrierBeforeRead", "race with", Run<BarrierBeforeRead>},
    {"BarrierBeforeReuse", "race with a read", Run<BarrierBeforeReuse>},
    {"ShuffleForWarpBarrier", "race with a write", Run<ShuffleForWarpBarrier>},
    {"WarpBarrierForBlockBarrier", "race with", Run<WarpBarrierForBlockBarrier>},
    {"RaceBetweenBlocks", "race with .* another block", Run<RaceBetweenBlocks, 2>},
    {"PlainAddForAtomic", "race with a write", Run<PlainAddForAtomic, 2>},
    {"ReadAmongAtomics", "race with a write", Run<ReadAmongAtomics>},
    {"UnwrittenSharedMemory", "never written", Run<UnwrittenSharedMemory, 2>},
    {"UnwrittenDeviceMemory", "never written", Run<UnwrittenDeviceMemory>},
    {"WritePastTheEnd", "out of bounds: thread 0 ", Run<WritePastTheEnd>},
    {"ReadBeforeTheStart", "out of bounds: thread 0 ", Run<ReadBeforeTheStart>},
    {"WideReadPastTheEnd", "out of bounds: thread 63 ", Run<WideReadPastTheEnd>},
    {"SharedArrayOverrun", "index 64 out of bounds", Run<SharedArrayOverrun>},
    {"MisalignedWideRead", "misaligned", Run<MisalignedWideRead>},
    {"IndexOverflow", "overflow", Run<IndexOverflow>},
    {"BarrierInBranches", "divergent barrier", Run<BarrierInBranches>},
    {"ExitBeforeBarrier", "divergent barrier.*has exited", Run<ExitBeforeBarrier>},
    {"ShuffleInBranch", "divergent barrier", Run<ShuffleInBranch>},
    {"HostPointerToKernel", "host pointer", HostPointerToKernel},
    {"HostReadsDevice", "the host accessed device memory", HostReadsDevice},
    {"UseAfterFree", "out of bounds", UseAfterFree},
    {"EmptyGrid", "invalid grid", EmptyGrid},
    {"TallGrid", "invalid grid", TallGrid},
    {"LargeBlock", "invalid block", LargeBlock},
    {"DefaultStream", "stream", DefaultStream},
    {"UploadTooLong", "out of bounds: cudaMemcpyAsync", UploadTooLong},
};

}  // namespace

std::span<const PlantedBug> PlantedBugs() { return kBugs; }

}  // namespace starmoe::cuda
