#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/random.h"
#include "engine/cuda/attention.h"
#include "engine/cuda/kernel_sets.h"

namespace starmoe::cuda {
namespace {

// A fused kernel rounds probabilities and their gradients to bf16, by up to 2^-8 of each. A wrong
// mask, scale or stride is off by far more than these.
constexpr double kOverallTolerance = 0.02;  // A share of the output's norm.
constexpr double kLocalTolerance = 0.05;    // A share of the output's largest entry.

int64_t ExtentOf(View view) { return (view.rows - 1) * view.stride + view.cols; }

// The values' variance is near 1, so that the softmax is neither flat nor one-hot. To save drawing
// a whole batch, the values repeat after a prime number of them, which no stride is a multiple of.
DeviceBuffer RandomBf16(Device& device, int64_t count) {
  constexpr int64_t kPeriod = 1'000'003;
  const Random random(0, "attention trial");
  std::vector<BF16> values(std::min(count, kPeriod));
  for (size_t i = 0; i < values.size(); ++i) values[i] = BF16(3.5F * random.Uniform(i) - 1.75F);
  DeviceBuffer buffer = device.Allocate(count * SizeOf(DType::kBF16));
  for (int64_t first = 0; first < count; first += kPeriod) {
    device.Upload(values.data(), static_cast<BF16*>(buffer.get()) + first,
                  std::min(kPeriod, count - first) * SizeOf(DType::kBF16));
  }
  return buffer;
}

template <typename T>
std::vector<float> ReadAs(Device& device, View view) {
  std::vector<T> stored(ExtentOf(view));
  device.Download(view.data, stored.data(), ExtentOf(view) * SizeOf(view.dtype));
  std::vector<float> values;
  values.reserve(view.size());
  for (int64_t row = 0; row < view.rows; ++row) {
    for (int64_t col = 0; col < view.cols; ++col) {
      values.push_back(static_cast<float>(stored[row * view.stride + col]));
    }
  }
  return values;
}

std::vector<float> ReadFloats(Device& device, View view) {
  return IsBf16Float(view.dtype) ? ReadAs<BF16>(device, view) : ReadAs<float>(device, view);
}

// Returns false if either has a NaN.
bool AreClose(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error_squares = 0, squares = 0, largest_error = 0, largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double value = expected[i];
    const double error = actual[i] - value;
    error_squares += error * error;
    squares += value * value;
    largest_error = std::max(largest_error, std::abs(error));
    largest = std::max(largest, std::abs(value));
  }
  return std::sqrt(error_squares) <= kOverallTolerance * std::sqrt(squares) &&
         largest_error <= kLocalTolerance * largest;
}

struct TrialOutput {
  std::string_view name;
  View view;
  std::vector<float> expected;
};

std::vector<TrialOutput> OutputsOf(const AttentionCall& call) {
  if (!call.backward()) return {{"output", call.out}, {"log-sum-exp", call.log_sum_exp}};
  return {{"gradient of the queries", call.d_in.q},
          {"gradient of the keys", call.d_in.k},
          {"gradient of the values", call.d_in.v}};
}

}  // namespace

void CompareWithPlainAttention(Device& device, const FusedAttention& fused, AttentionCall call) {
  // The inputs are windows on one buffer, each 16 bytes after the last. With the call's own outputs
  // in use, a trial of the whole batch takes little memory.
  constexpr int64_t kShift = 8;
  std::vector<View*> inputs = {&call.in.q, &call.in.k, &call.in.v};
  if (call.backward()) inputs.push_back(&call.d_out);
  int64_t extent = 0;
  for (const View* input : inputs) extent = std::max(extent, ExtentOf(*input));
  const DeviceBuffer random = RandomBf16(device, extent + kShift * std::ssize(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i]->data = static_cast<BF16*>(random.get()) + kShift * i;
  }

  std::vector<DeviceBuffer> saved;  // What backward reads of the forward pass.
  if (call.backward()) {
    for (View* view : {&call.out, &call.log_sum_exp}) {
      view->data = saved.emplace_back(device.Allocate(ExtentOf(*view) * SizeOf(view->dtype))).get();
    }
    PlainAttention(device, {call.shape, call.in, call.out, call.log_sum_exp, {}, {}, call.starts});
  }

  PlainAttention(device, call);
  std::vector<TrialOutput> outputs = OutputsOf(call);
  for (TrialOutput& output : outputs) {
    output.expected = ReadFloats(device, output.view);
    Fill(device, output.view, NAN);  // An entry that the kernel leaves out then cannot pass.
  }
  fused(call);
  for (const auto& [name, view, expected] : outputs) {
    if (AreClose(ReadFloats(device, view), expected)) continue;
    Fail(ErrorCode::kInternal, "in a trial, cuDNN's {} differed from the plain kernels'", name);
  }
}

}  // namespace starmoe::cuda
