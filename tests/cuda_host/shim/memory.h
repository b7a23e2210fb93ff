#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace starmoe::cuda_host {

// Repeated, this byte is a NaN in fp32 or bf16, and -1 as an integer.
inline constexpr int kPoison = 0xff;

// Zeros that take up memory only once they are touched. Never returned.
void* ReserveZeros(size_t bytes);

// Makes whole pages of such memory untouched again.
void ResetToZeros(void* pages, size_t bytes);

// The device's memory: one range of addresses, closed to the host. Allocations start out poisoned
// and have unallocated memory on both sides.
class DeviceMemory {
 public:
  static constexpr size_t kCapacity = size_t{2} << 30;

  static DeviceMemory& Get();

  void* Allocate(size_t bytes);  // Null if there is no room.
  void Free(void* data);
  size_t free_bytes() const { return kCapacity - used_bytes_; }

  // Memory is open while the device works. At other times an access is the host's, and is reported.
  void Open();
  void Close();

  // The offset is at least kCapacity for an address of the host.
  size_t OffsetOf(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_);
  }
  bool Contains(const void* address) const { return OffsetOf(address) < kCapacity; }
  bool IsAllocated(size_t offset) const {
    return offset < kCapacity && offset % kAlignment < allocated_bytes_[offset / kAlignment];
  }

 private:
  static constexpr size_t kAlignment = 256;

  DeviceMemory();

  // The start of the first free range of that size at or after `from`, or kCapacity.
  size_t FindRoom(size_t from, size_t bytes) const;

  std::byte* base_;
  uint16_t* allocated_bytes_;       // How many leading bytes of each kAlignment are allocated.
  std::map<size_t, size_t> spans_;  // The pages around each allocation: offset to size.
  size_t next_ = 0;                 // Moves on, so that a freed address stays invalid for long.
  size_t used_bytes_ = 0;
};

}  // namespace starmoe::cuda_host
