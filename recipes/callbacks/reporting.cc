#include "recipes/callbacks/reporting.h"

#include <chrono>

#include "engine/base/message.h"
#include "engine/io/metrics_log.h"

namespace starmoe {
namespace {

class MetricsWriter final : public Callback {
 public:
  MetricsWriter(const Path& folder, int64_t last_step) : log_(folder, last_step) {}

  void OnLog(const Progress& progress, const Metrics& metrics) override {
    log_.Write(progress.step, metrics);
  }
  void OnSave(const Progress&) override { log_.Sync(); }

 private:
  MetricsLog log_;
};

// A terminal gets a line that is redrawn in place and keeps the evaluations; a file gets one line
// for each logged step.
class ProgressLine final : public Callback {
 public:
  explicit ProgressLine(int64_t first_step) : first_step_(first_step) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!MessagesReachTerminal() || Clock::now() - last_drawn_ < std::chrono::milliseconds(200))
      return;
    last_drawn_ = Clock::now();
    WriteStatus(Line(progress, metrics));
  }

  void OnLog(const Progress& progress, const Metrics& metrics) override {
    const bool keep = metrics.Scalar("valid_loss") != nullptr || progress.step == progress.steps;
    (keep ? WriteMessage : WriteStatus)(Line(progress, metrics));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string Line(const Progress& progress, const Metrics& metrics) const {
    const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
    const double left = elapsed * static_cast<double>(progress.steps - progress.step) /
                        static_cast<double>(progress.step - first_step_);
    std::string valid;
    for (const char* name : {"valid_loss", "valid_score"}) {
      if (const double* value = metrics.Scalar(name))
        valid += fmt::format("  {} {:.4f}", name, *value);
    }
    return fmt::format("step {:{}}/{}  loss {:.4f}  {} tokens/s  {}{}", progress.step,
                       std::to_string(progress.steps).size(), progress.steps,
                       *metrics.Scalar("loss"), HumanCount(*metrics.Scalar("tokens_per_second")),
                       progress.step < progress.steps ? HumanDuration(left) + " left"
                                                      : "took " + HumanDuration(elapsed),
                       valid);
  }

  int64_t first_step_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_;
};

}  // namespace

std::unique_ptr<Callback> NewMetricsWriter(const Path& folder, const Progress& start) {
  return std::make_unique<MetricsWriter>(folder, start.step);
}

std::unique_ptr<Callback> NewProgressLine(const Progress& start) {
  return std::make_unique<ProgressLine>(start.step);
}

}  // namespace starmoe
