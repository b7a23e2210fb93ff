#include "engine/cuda/device.h"

#include <algorithm>
#include <cstring>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe::cuda {
namespace {

constexpr int kAmpere = 80;
constexpr int64_t kLandingBytes = 4096;

cudaDeviceProp PropertiesOf(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    Reject("no NVIDIA driver for CUDA {} is installed", CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) Reject("no CUDA device can be used: {}", cudaGetErrorString(status));
  if (index < 0 || index >= count) {
    Reject("there is no CUDA device {}: this machine has {}", index, count);
  }
  cudaDeviceProp properties;
  Check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  return properties;
}

Owned<void*, cudaFreeHost> AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  Check(cudaMallocHost(&data, bytes), "cudaMallocHost");
  return Owned<void*, cudaFreeHost>(data);
}

}  // namespace

Device::Device(int index, int64_t staging_bytes) : index_(index), staging_bytes_(staging_bytes) {
  const cudaDeviceProp properties = PropertiesOf(index);
  multiprocessors_ = properties.multiProcessorCount;
  compute_capability_ = 10 * properties.major + properties.minor;
  if (compute_capability_ < kAmpere) {
    Reject("CUDA device {} ({}) has compute capability {}.{}, but 8.0 (Ampere) or later is needed",
           index, properties.name, properties.major, properties.minor);
  }
  description_ =
      fmt::format("CUDA device {}, {}, compute capability {}.{}, {}", index, properties.name,
                  properties.major, properties.minor, HumanBytes(properties.totalGlobalMem));

  // Fails if, say, another process holds the device in exclusive mode.
  if (const cudaError_t status = cudaSetDevice(index); status != cudaSuccess) {
    Reject("CUDA device {} cannot be used: {}", index, cudaGetErrorString(status));
  }
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);
  staging_ = AllocatePinned(staging_bytes);
  landing_ = AllocatePinned(kLandingBytes);
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  landed_.reset(event);
}

void Device::MakeCurrent() const { Check(cudaSetDevice(index_), "cudaSetDevice"); }

cudaStream_t Device::Stream() const {
  MakeCurrent();
  return stream_.get();
}

int64_t Device::FreeBytes() const {
  MakeCurrent();
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

DeviceBuffer Device::TryAllocate(int64_t bytes) const {
  MakeCurrent();
  void* data = nullptr;
  // For no bytes cudaMalloc gives null, which here means failure.
  const cudaError_t status = cudaMalloc(&data, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Clears it, or a library would take it for its own.
    return nullptr;
  }
  Check(status, "cudaMalloc");
  return DeviceBuffer(data);
}

DeviceBuffer Device::Allocate(int64_t bytes) const {
  DeviceBuffer buffer = TryAllocate(bytes);
  if (!buffer) {
    Fail(ErrorCode::kResourceExhausted, "the GPU has {} free, but a kernel needs {} to work in",
         HumanBytes(FreeBytes()), HumanBytes(bytes));
  }
  return buffer;
}

void* Device::Scratch(int64_t bytes) {
  if (bytes > scratch_bytes_) {
    Synchronize();
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = Allocate(bytes);
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

void Device::Upload(const void* host, void* device, int64_t bytes) {
  ++uploads_;
  for (int64_t done = 0; done < bytes;) {
    if (staged_bytes_ == staging_bytes_) Synchronize();
    const int64_t part = std::min(bytes - done, staging_bytes_ - staged_bytes_);
    void* staged = static_cast<std::byte*>(staging_.get()) + staged_bytes_;
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, part);
    Check(cudaMemcpyAsync(static_cast<std::byte*>(device) + done, staged, part,
                          cudaMemcpyHostToDevice, Stream()),
          "cudaMemcpyAsync");
    staged_bytes_ += part;
    done += part;
  }
}

void Device::Download(const void* device, void* host, int64_t bytes) {
  if (bytes == 0) return;
  EndCapture();
  Check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, Stream()), "cudaMemcpyAsync");
  Synchronize();
}

std::function<void()> Device::StartDownload(const void* device, void* host, int64_t bytes) {
  STARMOE_CHECK(bytes > 0 && bytes <= kLandingBytes);
  EndCapture();
  Check(cudaMemcpyAsync(landing_.get(), device, bytes, cudaMemcpyDeviceToHost, Stream()),
        "cudaMemcpyAsync");
  Check(cudaEventRecord(landed_.get(), Stream()), "cudaEventRecord");
  return [this, host, bytes, uploads = uploads_] {
    EndCapture();
    Check(cudaEventSynchronize(landed_.get()), "cudaEventSynchronize");
    std::memcpy(host, landing_.get(), bytes);
    if (uploads_ == uploads) staged_bytes_ = 0;  // Every upload came before the event.
  };
}

void Device::SetBytes(void* device, uint8_t value, int64_t bytes) const {
  if (bytes > 0) Check(cudaMemsetAsync(device, value, bytes, Stream()), "cudaMemsetAsync");
}

void Device::Synchronize() {
  EndCapture();
  Check(cudaStreamSynchronize(Stream()), "cudaStreamSynchronize");
  staged_bytes_ = 0;
}

void Device::RunAsGraph(const char* name, const std::function<void()>& work) {
  graphs_.Begin(name, Stream());
  try {
    work();
  } catch (...) {
    graphs_.Discard();
    throw;
  }
  EndCapture();
}

void Device::EndCapture() {
  MakeCurrent();
  graphs_.Launch();
}

}  // namespace starmoe::cuda
