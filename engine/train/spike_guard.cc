#include "engine/train/spike_guard.h"

#include <cmath>
#include <numeric>

namespace starmoe {
namespace {

constexpr const char* kWindowTensor = "spike_window";

bool IsFarAbove(double value, const std::vector<double>& earlier) {
  constexpr size_t kLeastSteps = 64;
  constexpr double kDeviations = 6;
  if (earlier.size() < kLeastSteps) return false;
  const auto count = static_cast<double>(earlier.size());
  const double mean = std::reduce(earlier.begin(), earlier.end()) / count;
  double squares = 0;
  for (const double x : earlier) squares += (x - mean) * (x - mean);
  return value > mean + kDeviations * std::sqrt(squares / (count - 1));
}

}  // namespace

bool SpikeGuard::RecordAndJudge(double loss, double gradient_norm) {
  std::vector<double> losses, norms;
  for (int64_t row = 0; row < kWindow; ++row) {
    if (window_[2 * row + 1] < 0) continue;
    losses.push_back(window_[2 * row]);
    norms.push_back(window_[2 * row + 1]);
  }
  window_.erase(window_.begin(), window_.begin() + 2);
  window_.insert(window_.end(), {static_cast<float>(loss), static_cast<float>(gradient_norm)});
  return IsFarAbove(window_[2 * kWindow - 2], losses) || IsFarAbove(window_.back(), norms);
}

NamedParts SpikeGuard::Stored(Device& device) const {
  Part window(Tensor::FromFloats(device, {kWindow, 2}, window_));
  window.is_copy = !device.mesh().leads();
  return {{kWindowTensor, window}};
}

void SpikeGuard::Resume(const Checkpoint& checkpoint, Device& device) {
  if (!checkpoint.Has(kWindowTensor)) return;
  const NamedParts stored = Stored(device);
  checkpoint.Load(stored);
  window_ = stored.at(kWindowTensor).values.ToFloats();
}

}  // namespace starmoe
