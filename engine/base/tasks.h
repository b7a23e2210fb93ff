#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace starmoe {

int ThreadCount();

// Runs task(0) to task(count - 1), handed out in order to whichever thread is free, and throws what
// the first that failed threw. BLAS and oneDNN stay on a task's own thread, so that no result
// depends on how many threads there are.
void RunTasks(int64_t count, absl::FunctionRef<void(int64_t)> task);

}  // namespace starmoe
