#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recipes/bench/kernel_times.h"
#include "recipes/runner/footprint.h"

namespace starmoe {

struct BenchmarkOptions {
  int64_t steps;      // The fewest steps to time.
  double seconds;     // The least time to spend in them.
  int64_t warmup;     // The untimed steps that come first; at least 1.
  bool own_data;      // Use the recipe's data in place of random samples.
  Path weights_file;  // The file to save the initial weights in; empty for none.
};

// The speed of the vendor's library on a square matmul.
struct GemmRate {
  DType dtype;
  int64_t size;
  double flops_per_second;
};

struct BenchmarkResult {
  std::string device;
  Footprint footprint;
  double tokens_per_step;
  std::vector<double> step_seconds;  // The time of each timed step.
  GemmRate gemm;
  int64_t tensor_bytes;        // The most memory that the device's allocator held.
  int64_t resident_bytes;      // The process's peak, on the host.
  std::vector<double> losses;  // The loss of each warm-up and timed step.
  // Means over the layers, in one step after the timed ones; absent without experts.
  std::optional<double> load_entropy, experts_per_token;
  Profile profile;  // The kernels' times, from further steps.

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
