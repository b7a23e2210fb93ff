#pragma once

// Sees every access that a kernel makes, and reports one that is out of bounds, reads what was
// never written, or is not ordered with another thread's. The .cu files are compiled with
// -fsanitize=thread, and checker.cc supplies the hooks in place of that sanitizer's library.

#include <cstddef>
#include <span>

namespace starmoe::cuda_host {

// What orders accesses. A task is a kernel, a copy or a library call.
void BeginTask();
void BeginBlock();
void EndBlock();
void NoteBlockBarrier();
void NoteWarpBarrier(int warp);

// Between these two, the hooks take accesses to be that thread's.
void EnterThread(int thread, std::span<const std::byte> stack);
void LeaveThread();

// Accesses to device memory by the runtime or a library, which `actor` names.
void CheckAllocated(const char* actor, const void* data, size_t bytes);
void CheckRead(const char* actor, const void* data, size_t bytes);
void CheckWrite(const char* actor, const void* data, size_t bytes);

// Clears the history of pages that have been freed.
void ForgetDeviceAccesses(size_t offset, size_t bytes);

float AtomicAdd(float* address, float value);

}  // namespace starmoe::cuda_host
