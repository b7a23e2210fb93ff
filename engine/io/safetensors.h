#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/dtype.h"
#include "engine/base/file.h"
#include "engine/base/shape.h"

namespace starmoe {

struct StoredTensor {
  std::string dtype;  // The file's name for the type: "F32", "BF16", "F16", ...
  Shape shape;
  std::span<const std::byte> bytes;  // Perhaps unaligned; valid while the file is.
  Shape strides;  // In elements. Empty if the tensor is row-major, as all safetensors are.
  std::span<const std::byte> mapping = {};  // The whole mapped file, if that is known.
};

// A memory-mapped safetensors file. A malformed or truncated one is rejected.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path);

  const Path& path() const { return path_; }
  const std::map<std::string, StoredTensor, std::less<>>& tensors() const { return tensors_; }

  // Rejects a name that the file lacks.
  const StoredTensor& Get(std::string_view name) const;

 private:
  Path path_;
  MappedFile file_;
  std::map<std::string, StoredTensor, std::less<>> tensors_;
};

// Whether the tensor is F32, F16 or BF16.
bool HoldsFloats(const StoredTensor& tensor);

// Widens elements [first, first + out.size()), in row-major order, of such a tensor.
void ReadFloats(const StoredTensor& tensor, int64_t first, std::span<float> out);

// Streams tensors to a file in place; the caller publishes it.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
  };

  SafetensorsWriter(const Path& path, const std::vector<Entry>& entries);

  // Takes the data in entry order, in pieces of any size.
  void Append(std::span<const std::byte> bytes);

  // Takes the next piece of one entry, so that several can be filled in turn.
  void Append(std::string_view entry, std::span<const std::byte> bytes);

  // Checks that all the data came, and syncs it to disk.
  void Finish();

 private:
  void WriteAt(int64_t& offset, std::span<const std::byte> bytes);  // Advances the offset.

  Path path_;
  Descriptor file_;
  int64_t next_ = 0;
  std::map<std::string, int64_t, std::less<>> next_of_entry_;
  int64_t missing_bytes_ = 0;
};

}  // namespace starmoe
