#include "tests/cuda_host/shim/memory.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "engine/base/portable.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"

namespace starmoe::cuda_host {
namespace {

void Protect(void* pages, size_t bytes, int protection) {
  Require(mprotect(pages, bytes, protection) == 0, "mprotect failed");
}

// After any other fault the instruction runs again, with this handler removed.
void OnSegmentationFault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  Require(!DeviceMemory::Get().Contains(fault->si_addr), "the host accessed device memory at {}",
          fault->si_addr);
}

}  // namespace

void* ReserveZeros(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(pages != MAP_FAILED, "cannot reserve {} bytes of address space", bytes);
  return pages;
}

void ResetToZeros(void* pages, size_t bytes) {
  Require(madvise(pages, bytes, MADV_DONTNEED) == 0, "madvise failed");
}

DeviceMemory& DeviceMemory::Get() {
  static auto* memory = new DeviceMemory;  // Outlives back ends of static duration.
  return *memory;
}

DeviceMemory::DeviceMemory()
    : base_(static_cast<std::byte*>(ReserveZeros(kCapacity))),
      allocated_bytes_(
          static_cast<uint16_t*>(ReserveZeros(kCapacity / kAlignment * sizeof(uint16_t)))) {
  // Open and Close take time for each page in use. The hint may be refused, at no harm.
  madvise(base_, kCapacity, MADV_HUGEPAGE);
  Close();
  struct sigaction action = {};
  action.sa_sigaction = OnSegmentationFault;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &action, nullptr);
}

void DeviceMemory::Open() { Protect(base_, kCapacity, PROT_READ | PROT_WRITE); }

void DeviceMemory::Close() { Protect(base_, kCapacity, PROT_NONE); }

size_t DeviceMemory::FindRoom(size_t from, size_t bytes) const {
  auto span = spans_.upper_bound(from);
  if (span != spans_.begin()) --span;
  for (; span != spans_.end() && span->first < from + bytes; ++span) {
    from = std::max(from, span->first + span->second);
  }
  return from + bytes <= kCapacity ? from : kCapacity;
}

void* DeviceMemory::Allocate(size_t bytes) {
  if (bytes > kCapacity) return nullptr;
  const size_t size = RoundUp(bytes + 2 * kAlignment, sysconf(_SC_PAGESIZE));
  size_t start = FindRoom(next_, size);
  if (start == kCapacity) start = FindRoom(0, size);
  if (start == kCapacity) return nullptr;
  spans_[start] = size;
  next_ = start + size;
  used_bytes_ += size;

  Open();  // Opening only these pages would split the huge ones.
  std::memset(base_ + start, kPoison, size);
  Close();

  // Aligned as cudaMalloc promises, and no better.
  const size_t offset = start + kAlignment;
  for (size_t done = 0; done < bytes; done += kAlignment) {
    allocated_bytes_[(offset + done) / kAlignment] = std::min(kAlignment, bytes - done);
  }
  return base_ + offset;
}

void DeviceMemory::Free(void* data) {
  const auto span = spans_.find(OffsetOf(data) - kAlignment);
  Require(span != spans_.end(), "cudaFree of {}, which is not an allocation", data);
  const auto [start, size] = *span;
  std::fill_n(allocated_bytes_ + start / kAlignment, size / kAlignment, 0);
  ResetToZeros(base_ + start, size);
  ForgetDeviceAccesses(start, size);
  used_bytes_ -= size;
  spans_.erase(span);
}

}  // namespace starmoe::cuda_host
