#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/cuda/attention.h"

namespace starmoe::cuda {
namespace {

// A fused kernel rounds probabilities and their gradients to bf16, by up to 2^-8 of each. A wrong
// mask, scale or stride is off by far more than these.
constexpr double kOverallTolerance = 0.02;  // Of the output's norm.
constexpr double kLocalTolerance = 0.05;    // Of its largest entry.

// The matrices of one trial.
class Trial {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a trial's verdict must repeat.
  explicit Trial(Device& device) : device_(device) {}

  // Full of NaN, so that an entry which a kernel leaves out cannot pass.
  View Blank(View like, int64_t rows) {
    like.rows = rows;
    like.data = buffers_.emplace_back(device_.Allocate(BytesOf(like))).get();
    device_.SetBytes(like.data, 0xff, BytesOf(like));
    return like;
  }

  // bf16 of variance near 1, for which the softmax is neither flat nor one-hot.
  View Random(View like, int64_t rows) {
    const View view = Blank(like, rows);
    std::uniform_real_distribution<float> uniform(-1.75F, 1.75F);
    std::vector<BF16> values(view.rows * view.stride);
    for (BF16& value : values) value = BF16(uniform(generator_));
    device_.Upload(values.data(), view.data, BytesOf(view));
    return view;
  }

  void RequireClose(std::string_view name, View actual_view, View expected_view) {
    const std::vector<float> actual = Read(actual_view);
    const std::vector<float> expected = Read(expected_view);
    double error_squares = 0, squares = 0, largest_error = 0, largest = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      const double value = expected[i];
      const double error = actual[i] - value;
      error_squares += error * error;
      squares += value * value;
      largest_error = std::max(largest_error, std::abs(error));
      largest = std::max(largest, std::abs(value));
    }
    // A NaN fails the first comparison.
    if (std::sqrt(error_squares) <= kOverallTolerance * std::sqrt(squares) &&
        largest_error <= kLocalTolerance * largest) {
      return;
    }
    Fail(ErrorCode::kInternal, "in a trial, cuDNN's {} differed from theirs", name);
  }

 private:
  static int64_t BytesOf(View view) { return view.rows * view.stride * SizeOf(view.dtype); }

  template <typename T>
  std::vector<float> ReadAs(View view) {
    std::vector<T> stored(view.rows * view.stride);
    device_.Download(view.data, stored.data(), BytesOf(view));
    std::vector<float> values;
    values.reserve(view.size());
    for (int64_t row = 0; row < view.rows; ++row) {
      for (int64_t col = 0; col < view.cols; ++col) {
        values.push_back(static_cast<float>(stored[row * view.stride + col]));
      }
    }
    return values;
  }

  std::vector<float> Read(View view) {
    return view.dtype == DType::kBF16 ? ReadAs<BF16>(view) : ReadAs<float>(view);
  }

  Device& device_;
  std::vector<DeviceBuffer> buffers_;
  std::minstd_rand generator_;
};

}  // namespace

void CompareWithPlainAttention(Device& device, const FusedAttention& fused,
                               const AttentionCall& like) {
  Trial trial(device);
  const int64_t tokens = like.shape.batch * like.shape.keys;
  const auto blank_outputs = [&](AttentionCall& call) {
    call.out = trial.Blank(like.out, tokens);
    call.log_sum_exp = trial.Blank(like.log_sum_exp, like.shape.batch * like.shape.heads);
  };
  const auto blank_gradients = [&](AttentionCall& call) {
    call.d_in = {trial.Blank(like.d_in.q, tokens), trial.Blank(like.d_in.k, tokens),
                 trial.Blank(like.d_in.v, tokens)};
  };

  AttentionCall plain = {like.shape,
                         {trial.Random(like.in.q, tokens), trial.Random(like.in.k, tokens),
                          trial.Random(like.in.v, tokens)}};
  blank_outputs(plain);
  PlainAttention(device, plain);
  if (!like.backward()) {
    AttentionCall tried = plain;
    blank_outputs(tried);
    fused(tried);
    trial.RequireClose("output", tried.out, plain.out);
    trial.RequireClose("log-sum-exp", tried.log_sum_exp, plain.log_sum_exp);
    return;
  }

  plain.d_out = trial.Random(like.d_out, tokens);
  blank_gradients(plain);
  PlainAttention(device, plain);
  AttentionCall tried = plain;
  blank_gradients(tried);
  fused(tried);
  trial.RequireClose("gradient of the queries", tried.d_in.q, plain.d_in.q);
  trial.RequireClose("gradient of the keys", tried.d_in.k, plain.d_in.k);
  trial.RequireClose("gradient of the values", tried.d_in.v, plain.d_in.v);
}

}  // namespace starmoe::cuda
