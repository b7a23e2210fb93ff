#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/base/random.h"
#include "engine/selftest/selftest.h"
#include "engine/selftest/tolerance.h"

namespace starmoe::selftest {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The initial contents of a buffer. Indices are small enough to be held as floats too.
struct Matrix {
  Matrix(DType type, int64_t row_count, int64_t col_count, float value = kNaN)
      : dtype(type), rows(row_count), cols(col_count), values(rows * cols, value) {}

  float& operator()(int64_t row, int64_t col) { return values[row * cols + col]; }

  // Fills with NaN the rows that a kernel must not read.
  void Poison(int64_t first_row, int64_t count);

  // An fp32 view, through which the reference back end can compute another kernel's inputs.
  View Wide() { return View::Of(values.data(), DType::kF32, rows, cols); }

  DType dtype;
  int64_t rows, cols;
  std::vector<float> values;
};

// One run of a case on one back end. It gives the case its buffers, which are numbered from 0 in
// the order of their making, and remembers what the kernel may do to them.
class Trial {
 public:
  struct Options {
    bool widen = false;  // Holds bf16 values in fp32, so that results are not rounded.
    int unaligned_buffer = -1;
  };

  Trial(Backend& backend, const KernelCase& kernel_case, Options options);

  Backend* operator->() const { return &backend_; }
  DType dtype() const { return StorageOf(precision_); }
  Products products() const { return ProductsOf(precision_); }
  int buffers() const { return static_cast<int>(buffers_.size()); }

  // Draws depend only on the case's name and on how many came before.
  float Draw(float low, float high);
  int64_t DrawIndex(int64_t count);
  Matrix Uniform(DType dtype, int64_t rows, int64_t cols, float low = -1, float high = 1);

  // A buffer that must not change. `gap` elements of NaN lie between its rows.
  View Input(const Matrix& contents, int64_t gap = 0);

  // A kernel's `used_rows`, which is null if no row is spare.
  View UsedRows(int64_t rows, int64_t spare_rows) {
    return spare_rows > 0 ? Input(Matrix(DType::kI32, 1, 1, rows - spare_rows)) : View();
  }

  // A mask for this many rows, which has no keys if the rate is 0.
  DropoutMask Dropout(float rate, int64_t rows) {
    return {rate, rate > 0 ? Input(Uniform(DType::kF32, rows, 2, 0, 1)) : View()};
  }

  // Lets the kernel write this part of a buffer. A later call overrides an earlier one.
  View Writable(View part, Tolerance tolerance);

  // A writable buffer: of NaN, or of values in (-1, 1) if the kernel is to add to it.
  View Output(DType dtype, int64_t rows, int64_t cols, Tolerance tolerance,
              Write write = Write::kReplace, int64_t gap = 0);

  CaseResult Compare(const Trial& expected) const;

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    std::vector<std::byte> initial;  // All of that memory, red zones included.
    View view;
    int64_t first;                  // The element of that memory at which the view starts.
    std::vector<int> tolerance_of;  // An index for each element; -1 if it must not change.
  };

  std::vector<std::byte> Download(const Buffer& buffer) const;
  CaseResult CompareBuffer(int index, const Trial& expected) const;

  Backend& backend_;
  Precision precision_;
  Options options_;
  Random random_;
  uint64_t draws_ = 0;
  std::vector<Buffer> buffers_;
  std::vector<Tolerance> tolerances_;
};

}  // namespace starmoe::selftest
