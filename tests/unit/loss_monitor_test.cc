#include "engine/train/loss_monitor.h"

#include <gtest/gtest.h>

#include <cmath>

#include "engine/base/random.h"

namespace starmoe {
namespace {

// A loss that falls from `first` to `last`, each step scaled by up to 1 ± `noise`.
struct LossCurve {
  double first, last, noise;

  LossMonitor Follow(int64_t steps) const {
    const Random random(0, "loss");
    LossMonitor monitor;
    for (int64_t step = 0; step < steps; ++step) {
      const double mean = last + (first - last) * std::exp(static_cast<double>(-step) / 100);
      monitor.Add(mean * (1 + noise * (static_cast<double>(random.Bits(step) % 2001) / 1000 - 1)));
      EXPECT_FALSE(monitor.has_blown_up()) << "from " << first << " at step " << step;
    }
    return monitor;
  }
};

TEST(LossMonitor, NoiseIsNoBlowUpButAReturnToChanceIs) {
  // Pretraining, fine-tuning a language model, and a classifier.
  for (const auto& [curve, ruined] : {std::pair(LossCurve{10.8, 3, 0.1}, 7.5),
                                      {LossCurve{2.2, 2, 0.2}, 7.5},
                                      {LossCurve{0.7, 0.02, 0.5}, 0.69}}) {
    LossMonitor monitor = curve.Follow(5000);
    EXPECT_TRUE(monitor.is_ordinary());
    monitor.Add(2 * curve.last);
    EXPECT_FALSE(monitor.has_blown_up()) << "after one bad batch";
    monitor.Add(ruined);
    EXPECT_FALSE(monitor.is_ordinary());
    for (int step = 0; step < 20; ++step) monitor.Add(ruined);
    EXPECT_TRUE(monitor.has_blown_up());
    for (int step = 0; step < 100; ++step) monitor.Add(curve.last);
    EXPECT_FALSE(monitor.has_blown_up()) << "after it has recovered";
  }
}

}  // namespace
}  // namespace starmoe
