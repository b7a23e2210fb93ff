#include "engine/cuda/event_timeline.h"

#include <vector>

namespace starmoe::cuda {
namespace {

class EventTimeline final : public Timeline {
 public:
  explicit EventTimeline(Device& device) : device_(device) {}

  void Mark() override {
    device_.EndCapture();  // An event inside a captured graph has no time.
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDefault), "cudaEventCreateWithFlags");
    events_.emplace_back(event);
    Check(cudaEventRecord(event, device_.Stream()), "cudaEventRecord");
  }

  std::vector<double> Intervals() override {
    device_.Synchronize();
    std::vector<double> seconds;
    for (size_t i = 1; i < events_.size(); ++i) {
      float milliseconds = 0;
      Check(cudaEventElapsedTime(&milliseconds, events_[i - 1].get(), events_[i].get()),
            "cudaEventElapsedTime");
      seconds.push_back(1e-3 * milliseconds);
    }
    return seconds;
  }

 private:
  Device& device_;
  std::vector<Owned<cudaEvent_t, cudaEventDestroy>> events_;
};

}  // namespace

std::unique_ptr<Timeline> NewEventTimeline(Device& device) {
  return std::make_unique<EventTimeline>(device);
}

}  // namespace starmoe::cuda
