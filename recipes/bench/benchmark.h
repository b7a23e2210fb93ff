#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recipes/bench/gemm_rate.h"
#include "recipes/bench/kernel_times.h"
#include "recipes/runner/footprint.h"

namespace starmoe {

struct BenchmarkOptions {
  int64_t steps;      // The fewest steps to time.
  double seconds;     // The least time to spend in them.
  int64_t warmup;     // Steps before those; at least 1.
  bool own_data;      // Use the recipe's data in place of random samples.
  Path weights_file;  // Gets the initial weights, unless it is empty.
};

struct BenchmarkResult {
  std::string device;
  Footprint footprint;
  double tokens_per_step;
  std::vector<double> step_seconds;  // One for each timed step.
  GemmRate gemm;
  int64_t tensor_bytes;        // All that the device's allocator came to hold.
  int64_t resident_bytes;      // The process's peak, on the host.
  std::vector<double> losses;  // One for each warm-up and timed step.
  // Means over the layers of the step after that; absent without experts.
  std::optional<double> load_entropy, experts_per_token;
  Profile profile;  // It is taken over further steps.

  double StepSeconds(double quantile = 0.5) const;
  double TokensPerSecond(double quantile = 0.5) const {
    return tokens_per_step / StepSeconds(1 - quantile);
  }
  double FlopsPerSecond() const {
    return TokensPerSecond() * static_cast<double>(footprint.flops_per_token);
  }
};

// Trains on one device without writing a run, and times whole optimizer steps.
BenchmarkResult Benchmark(Recipe recipe, const BenchmarkOptions& options);

}  // namespace starmoe
