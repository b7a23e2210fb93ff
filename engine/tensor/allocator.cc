#include "engine/tensor/allocator.h"

#include <algorithm>
#include <bit>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// There are eight size classes to each doubling, and more where one would waste over 2 MiB.
int64_t SizeClass(int64_t bytes) {
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return RoundUp(std::max<int64_t>(bytes, 1), std::clamp<int64_t>(eighth, 256, 2 << 20));
}

}  // namespace

Allocator::Cache::value_type* Allocator::FirstCached(int64_t least, int64_t most) {
  for (auto at = cached_.lower_bound(least); at != cached_.end() && at->first <= most; ++at) {
    if (!at->second.empty()) return &*at;
  }
  return nullptr;
}

void* Allocator::Allocate(int64_t bytes) {
  int64_t size = SizeClass(bytes);
  void* data = nullptr;
  if (auto* found = FirstCached(size, sizes_vary_ ? 2 * size : size)) {
    data = found->second.back();  // The one most likely to be in the processor's cache.
    found->second.pop_back();
    if (found->first > size) size = larger_[data] = found->first;
  } else {
    if (auto* outgrown = sizes_vary_ ? FirstCached(size / 2, size) : nullptr) {
      backend_.Free(outgrown->second.back(), outgrown->first);
      outgrown->second.pop_back();
      usage_.held_bytes -= outgrown->first;
    }
    data = backend_.Allocate(size);
    if (data == nullptr) {
      ReleaseCache();
      data = backend_.Allocate(size);
    }
    if (data == nullptr) {
      Fail(ErrorCode::kResourceExhausted, "out of memory ({}): {} more wanted, with {} in use",
           backend_.Description(), HumanBytes(size), HumanBytes(usage_.live_bytes));
    }
    usage_.held_bytes += size;
    ++usage_.system_allocations;
  }
  usage_.live_bytes += size;
  return data;
}

void Allocator::Free(void* data, int64_t bytes) {
  const auto lent = larger_.extract(data);
  const int64_t size = lent ? lent.mapped() : SizeClass(bytes);
  cached_[size].push_back(data);
  usage_.live_bytes -= size;
}

void Allocator::ReleaseCache() {
  for (const auto& [size, blocks] : cached_) {
    for (void* data : blocks) backend_.Free(data, size);
  }
  cached_.clear();
  usage_.held_bytes = usage_.live_bytes;
}

}  // namespace starmoe
