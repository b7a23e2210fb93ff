#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "engine/backend/view.h"
#include "engine/base/jobs.h"

namespace starmoe::cpu {

// Lowers ThreadCount to this process's share of the machine, unless OMP_NUM_THREADS has set it.
void ShareCoresAmong(int64_t processes);

// Calls RunJobs with denormals read as zero. No job may depend on which thread runs it: that is
// what makes a run repeat bit for bit.
void ParallelJobs(int64_t count, absl::FunctionRef<void(int64_t)> job);

// Covers [0, count) with calls of body(begin, end). `cost` is the elements touched for each index,
// so that small jobs stay on one thread.
void ParallelRanges(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body);

// Working memory that only grows, so that a steady step allocates nothing. Contents do not survive
// the next request.
class Scratch {
 public:
  void* Bytes(int64_t bytes);

  View Matrix(DType dtype, int64_t rows, int64_t cols) {
    return View::Of(Bytes(rows * cols * SizeOf(dtype)), dtype, rows, cols);
  }

 private:
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };

  std::unique_ptr<void, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace starmoe::cpu
