#include "data/vision/workers.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace starmoe {

// This avoids OpenMP, whose idle threads would spin on the cores that a training step is using.
void ShareAmongWorkers(int64_t count, int64_t workers, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t first_failed = count;
  std::exception_ptr failure;
  const auto take_turns = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        next = count;  // Every lower index has been taken already.
        const std::scoped_lock lock(mutex);
        if (index > first_failed) return;
        first_failed = index;
        failure = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    while (std::ssize(threads) + 1 < std::min(workers, count)) threads.emplace_back(take_turns);
    take_turns();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace starmoe
