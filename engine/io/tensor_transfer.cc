#include "engine/io/tensor_transfer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/base/error.h"

namespace starmoe {

void ForgetMappedPages(std::span<const std::byte> bytes) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(bytes.data()) - before, before + bytes.size(), MADV_DONTNEED);
}

void ForgetMappedPages(const StoredTensor& tensor, std::span<const std::byte> bytes) {
  constexpr ptrdiff_t kHugePage = 2 << 20;  // The system maps up to this much at a fault.
  const std::span<const std::byte> all = tensor.mapping.empty() ? tensor.bytes : tensor.mapping;
  const ptrdiff_t start = bytes.data() - all.data(),
                  first = std::max<ptrdiff_t>(0, start - kHugePage);
  ForgetMappedPages(
      all.subspan(first, std::min(std::ssize(all), start + std::ssize(bytes) + kHugePage) - first));
}

void LoadTensor(const StoredTensor& from, const Part& to, int64_t first) {
  const int64_t end = std::min(first + ElementCount(from.shape), to.first + to.values.size());
  const bool is_verbatim =
      from.strides.empty() && from.dtype == (IsBf16Float(to.values.dtype()) ? "BF16" : "F32");
  std::vector<float> values;
  for (int64_t i = std::max(first, to.first); i < end; i += kTransferElements) {
    const Tensor run = to.values.Slice(i - to.first, {std::min(kTransferElements, end - i)});
    const size_t width = from.bytes.size() / ElementCount(from.shape);
    const auto bytes = from.bytes.subspan((i - first) * width, run.size() * width);
    if (is_verbatim) {
      run.backend().Upload(bytes.data(), run.view().data, std::ssize(bytes));
    } else {
      values.resize(run.size());
      ReadFloats(from, i - first, values);
      run.Upload(values);
    }
    ForgetMappedPages(from, bytes);
  }
}

void SaveTensors(const Path& file, const NamedParts& parts, SyncToDisk sync) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, part] : parts)
    entries.push_back({name, DType::kF32, part.values.shape()});
  SafetensorsWriter writer(file, entries);
  for (const auto& [name, part] : parts) {
    if (part.fetch) part.fetch();
    const Tensor& tensor = part.values;
    for (int64_t first = 0; first < tensor.size(); first += kTransferElements) {
      const std::vector<float> values =
          tensor.Slice(first, {std::min(kTransferElements, tensor.size() - first)}).ToFloats();
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        Fail(ErrorCode::kAborted, "training diverged: {} is not finite, so it was not saved", name);
      }
      writer.Append(std::as_bytes(std::span(values)));
    }
  }
  if (sync == SyncToDisk::kYes) writer.Finish();
}

}  // namespace starmoe
