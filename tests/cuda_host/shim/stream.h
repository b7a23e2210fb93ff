#pragma once

// Streams are as lazy as CUDA allows: a task runs only when the host waits for it. Code that uses a
// result, or reuses a buffer, without waiting therefore gets the wrong answer every time.
// Other streams go first for as far as they wait for nothing, so a missing wait shows either way.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace starmoe::cuda_host {

cudaStream_t CreateStream();
void DestroyStream(cudaStream_t stream);

// A stream of high priority. It runs no sooner for that.
void MarkAsUrgent(cudaStream_t stream);
bool IsUrgent(cudaStream_t stream);

void Enqueue(cudaStream_t stream, std::function<void()> task);

// The tasks that a stream has been given so far.
struct Mark {
  cudaStream_t stream = nullptr;
  int64_t tasks = 0;
};

Mark MarkOf(cudaStream_t stream);
void EnqueueWait(cudaStream_t stream, Mark mark);

// Between these, tasks are collected and not run. Waiting for the stream then is a finding.
using Tasks = std::vector<std::function<void()>>;
void BeginCapture(cudaStream_t stream);
Tasks EndCapture(cudaStream_t stream);

void DrainTo(Mark mark);
void Drain(cudaStream_t stream);
void DrainAllStreams();

}  // namespace starmoe::cuda_host
