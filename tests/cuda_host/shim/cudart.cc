// The calls to the CUDA runtime that the back end makes. Any other is a link error.

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/memory.h"
#include "tests/cuda_host/shim/stream.h"

namespace host = starmoe::cuda_host;

// NOLINTBEGIN(readability-identifier-naming): parameters are named as in NVIDIA's header.

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInsufficientDriver:
      return "the driver is missing or too old";
    case cudaErrorNoDevice:
      return "there is no device";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    default:
      return "an error of the host execution";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  if (host::TheMachine().driver_status == cudaSuccess) *count = 1;
  return host::TheMachine().driver_status;
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {.name = "host execution"};
  prop->major = host::TheMachine().compute_capability / 10;
  prop->minor = host::TheMachine().compute_capability % 10;
  prop->totalGlobalMem = host::DeviceMemory::kCapacity;
  prop->multiProcessorCount = host::TheMachine().multiprocessors;
  return cudaSetDevice(device);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = host::DeviceMemory::Get().free_bytes();
  *total = host::DeviceMemory::kCapacity;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  *devPtr = size == 0 ? nullptr : host::DeviceMemory::Get().Allocate(size);
  return *devPtr != nullptr || size == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* devPtr) {
  if (devPtr == nullptr) return cudaSuccess;
  host::DrainAllStreams();
  host::DeviceMemory::Get().Free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** ptr, size_t size) {
  *ptr = std::malloc(size);
  return *ptr != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void* ptr) {
  host::DrainAllStreams();
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = host::CreateStream();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  const cudaError_t status = cudaStreamCreateWithFlags(pStream, flags);
  host::MarkAsUrgent(*pStream);
  return status;
}

struct CUevent_st {
  using Time = std::optional<std::chrono::steady_clock::time_point>;

  host::Mark mark;
  std::shared_ptr<Time> time;  // Null without timing. Empty until the stream has reached the event.
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0) (*event)->time = std::make_shared<CUevent_st::Time>();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->time) {
    host::Enqueue(stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
  }
  event->mark = host::MarkOf(stream);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->time || !end->time) return cudaErrorInvalidResourceHandle;
  const CUevent_st::Time from = *start->time, to = *end->time;
  if (!from || !to) return cudaErrorNotReady;
  *ms = std::chrono::duration<float, std::milli>(*to - *from).count();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  host::DrainTo(event->mark);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  host::EnqueueWait(stream, event->mark);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  host::DestroyStream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!host::IsUrgent(stream)) ++host::TheMachine().stream_waits;
  host::Drain(stream);
  return cudaSuccess;
}

// A download may include unwritten bytes, such as the gaps of a strided view. They show as poison.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool upload = kind == cudaMemcpyHostToDevice;
  host::Require(upload || kind == cudaMemcpyDeviceToHost, "that kind of copy is not modelled");
  host::Require(!host::DeviceMemory::Get().Contains(upload ? src : dst),
                "cudaMemcpyAsync was given a device pointer for the host's side");
  if (!upload) ++host::TheMachine().downloads;
  host::Enqueue(stream, [=] {
    if (upload) {
      host::CheckWrite("cudaMemcpyAsync", dst, count);
    } else {
      host::CheckAllocated("cudaMemcpyAsync", src, count);
    }
    std::memcpy(dst, src, count);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  ++host::TheMachine().launches;
  host::Enqueue(stream, [=] {
    host::CheckWrite("cudaMemsetAsync", devPtr, count);
    std::memset(devPtr, value, count);
  });
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
