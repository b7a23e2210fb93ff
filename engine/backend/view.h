#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/dtype.h"

namespace starmoe {

// A row-major matrix in a back end's memory. It owns nothing, and may be null or empty.
struct View {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  static View Of(void* data, DType dtype, int64_t rows, int64_t cols) {
    return {data, dtype, rows, cols, cols};
  }

  int64_t size() const { return rows * cols; }
  bool contiguous() const { return stride == cols || rows <= 1; }
  explicit operator bool() const { return data != nullptr; }

  template <typename T>
  T* Row(int64_t row = 0) const {
    return static_cast<T*>(data) + row * stride;
  }

  View Rows(int64_t first, int64_t count) const {
    return {Advance(first * stride), dtype, count, cols, stride};
  }
  View Columns(int64_t first, int64_t count) const {
    return {Advance(first), dtype, rows, count, stride};
  }

 private:
  void* Advance(int64_t elements) const {
    return static_cast<std::byte*>(data) + elements * SizeOf(dtype);
  }
};

// Returns how many of `rows` a kernel must process. `used_rows` is null or in host memory.
inline int64_t RowsInUse(int64_t rows, View used_rows) {
  return used_rows ? *used_rows.Row<int32_t>() : rows;
}

}  // namespace starmoe
