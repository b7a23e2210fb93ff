#include "engine/base/jobs.h"

#include <omp.h>

#include <exception>

namespace starmoe {

int ThreadCount() { return omp_get_max_threads(); }

void RunJobs(int64_t count, absl::FunctionRef<void(int64_t)> job) {
  std::exception_ptr failure;
  int64_t first_failed = count;
#pragma omp parallel if (count > 1)
  {
    omp_set_num_threads(1);  // This lasts until the parallel region ends.
#pragma omp for schedule(dynamic) nowait
    for (int64_t index = 0; index < count; ++index) {
      try {
        job(index);
      } catch (...) {
#pragma omp critical
        if (index < first_failed) {
          first_failed = index;
          failure = std::current_exception();
        }
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace starmoe
