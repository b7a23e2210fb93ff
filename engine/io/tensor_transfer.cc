#include "engine/io/tensor_transfer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace starmoe {

void ForgetMappedPages(std::span<const std::byte> bytes) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data()) - before, before + bytes.size(), MADV_DONTNEED);
}

void LoadTensor(const StoredTensor& from, const Part& to, int64_t first) {
  const int64_t end = std::min(first + ElementCount(from.shape), to.first + to.values.size());
  std::vector<float> values;
  for (int64_t i = std::max(first, to.first); i < end; i += kTransferElements) {
    values.resize(std::min(kTransferElements, end - i));
    ReadFloats(from, i - first, values);
    to.values.Slice(i - to.first, {std::ssize(values)}).Upload(values);
    const size_t width = from.bytes.size() / ElementCount(from.shape);
    ForgetMappedPages(from.bytes.subspan((i - first) * width, values.size() * width));
  }
}

}  // namespace starmoe
