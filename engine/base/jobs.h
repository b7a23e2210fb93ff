#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace starmoe {

int ThreadCount();

// Runs job(0) to job(count - 1), handed out in order to whichever thread is free, and throws what
// the first that failed threw. BLAS and oneDNN stay on a job's own thread, so that no result
// depends on how many threads there are.
void RunJobs(int64_t count, absl::FunctionRef<void(int64_t)> job);

}  // namespace starmoe
