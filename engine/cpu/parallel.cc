#include "engine/cpu/parallel.h"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "engine/base/portable.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace starmoe::cpu {
namespace {

// Adam's moments of unused weights decay into denormals, which Intel processors handle about a
// hundred times slower than other numbers.
class DenormalsAreZero {
#ifdef __x86_64__
 public:
  DenormalsAreZero() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | kFlushResultsAndInputs); }
  ~DenormalsAreZero() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  unsigned saved_;
#endif
};

}  // namespace

void ShareCoresAmong(int64_t processes) {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  // A launcher may have bound each process to cores of its own, which is why the machine's count is
  // divided and not this process's.
  const int64_t share = sysconf(_SC_NPROCESSORS_ONLN) / processes;
  omp_set_num_threads(static_cast<int>(std::clamp<int64_t>(share, 1, ThreadCount())));
}

void ParallelJobs(int64_t count, absl::FunctionRef<void(int64_t)> job) {
  RunJobs(count, [job](int64_t index) {
    [[maybe_unused]] const DenormalsAreZero mode;
    job(index);
  });
}

void ParallelRanges(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kLeastCost = 1 << 14;
  if (count == 0) return;
  const int64_t parts = std::clamp<int64_t>(count * cost / kLeastCost, 1, 4 * ThreadCount());
  const int64_t size = CeilDiv(count, parts);
  ParallelJobs(CeilDiv(count, size),
               [&](int64_t part) { body(part * size, std::min(count, (part + 1) * size)); });
}

void* Scratch::Bytes(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  if (bytes > capacity_ || !data_) {
    const int64_t capacity = RoundUp(std::max({bytes, 2 * capacity_, kPage}), kPage);
    void* data = std::aligned_alloc(kPage, capacity);
    if (data == nullptr) throw std::bad_alloc();
    data_.reset(data);
    capacity_ = capacity;
  }
  return data_.get();
}

}  // namespace starmoe::cpu
