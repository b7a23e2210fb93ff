#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "engine/backend/backend.h"

namespace starmoe {

// Keeps freed blocks by size class, so that a step shaped like the last asks the system for
// nothing. A block may be reused while kernels that read it are still queued, because the kernels
// of one back end run in order.
class Allocator {
 public:
  struct Usage {
    int64_t live_bytes = 0;
    int64_t held_bytes = 0;  // Live and cached.
    int64_t system_allocations = 0;
  };

  explicit Allocator(Backend& backend) : backend_(backend) {}
  ~Allocator() { ReleaseCache(); }
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  void* Allocate(int64_t bytes);
  void Free(void* data, int64_t bytes);
  void ReleaseCache();

  // Batches whose size changes with every step would leave blocks of every class. After this call a
  // block up to twice too large will do, and one that is outgrown is freed.
  void ExpectVaryingSizes() { sizes_vary_ = true; }

  const Usage& usage() const { return usage_; }

 private:
  using Cache = std::map<int64_t, std::vector<void*>>;

  // The smallest class in that range that has a block; else null.
  Cache::value_type* FirstCached(int64_t least, int64_t most);

  Backend& backend_;
  Cache cached_;
  bool sizes_vary_ = false;
  std::map<void*, int64_t> larger_;  // The real size of each live block that is above its class.
  Usage usage_;
};

}  // namespace starmoe
