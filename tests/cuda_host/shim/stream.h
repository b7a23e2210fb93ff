#pragma once

// Streams are as lazy as CUDA allows: a task runs only when the host waits for it. Code that uses a
// result, or reuses a buffer, without waiting therefore gets the wrong answer every time.

#include <cuda_runtime_api.h>

#include <functional>

namespace starmoe::cuda_host {

cudaStream_t CreateStream();
void DestroyStream(cudaStream_t stream);

void Enqueue(cudaStream_t stream, std::function<void()> task);

void Drain(cudaStream_t stream);
void DrainAllStreams();

}  // namespace starmoe::cuda_host
