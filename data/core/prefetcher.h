#pragma once

#include <functional>
#include <future>
#include <utility>

namespace starmoe {

// Computes the next batch on another thread while the caller works on this one. Calls of `compute`
// never overlap. Declare it after whatever `compute` uses: its destructor waits for the thread.
template <typename Request, typename Batch>
class Prefetcher {
 public:
  explicit Prefetcher(std::function<Batch(const Request&)> compute)
      : compute_(std::move(compute)) {}

  // Returns the batch for `request`, or throws what computing it threw, and starts on `next`.
  Batch Get(const Request& request, const Request& next) {
    if (pending_.valid() && request != foreseen_) pending_ = {};
    Batch batch = pending_.valid() ? pending_.get() : compute_(request);
    foreseen_ = next;
    pending_ = std::async(std::launch::async, compute_, next);
    return batch;
  }

 private:
  std::function<Batch(const Request&)> compute_;
  Request foreseen_{};
  std::future<Batch> pending_;  // Dropping it waits for the thread and discards the outcome.
};

}  // namespace starmoe
