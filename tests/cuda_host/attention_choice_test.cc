// The choice between a library's attention and the plain kernels, with a library of the tests' own.

#include <gmock/gmock.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/cuda/attention.h"
#include "engine/cuda/kernel_sets.h"
#include "tests/cuda_host/fixture.h"

namespace starmoe::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const AttentionShape kShape = {3, 9, 9, 2, 1, 8};

class AttentionChoice : public OnHost {
 protected:
  // Goes forward and backward twice, and returns the warnings. Whichever kernels ran, the results
  // must be those of the plain ones.
  std::string Train(const AttentionShape& s, DType dtype = DType::kBF16, int64_t gap = 0) {
    const int64_t q_cols = s.heads * s.head_dim, kv_cols = s.kv_heads * s.head_dim;
    const auto matrix = [&](int64_t positions, int64_t cols) {
      const View view = Unwritten(dtype, s.batch * positions, cols + gap);
      for (int64_t row = 0; row < view.rows; ++row)
        Fill(device_, view.Rows(row, 1), row % 5 * 0.3F);
      return view.Columns(0, cols);
    };
    const auto qkv = [&] {
      return Qkv{matrix(s.queries, q_cols), matrix(s.keys, kv_cols), matrix(s.keys, kv_cols)};
    };
    const Qkv in = qkv();
    const View d_out = matrix(s.queries, q_cols);
    const View log_sum_exp = Unwritten(DType::kF32, s.batch * s.heads, s.queries);
    const auto results = [&](AttentionKernels& kernels) {
      const View out = matrix(s.queries, q_cols);
      const Qkv d_in = qkv();
      kernels.Attention(s, in, out, log_sum_exp);
      if (s.queries == s.keys) kernels.AttentionBackward(s, in, out, log_sum_exp, d_out, d_in);
      return std::vector{BytesOf(out), BytesOf(d_in.q), BytesOf(d_in.k), BytesOf(d_in.v)};
    };
    testing::internal::CaptureStderr();
    const auto expected = results(*NewAttentionKernels(device_, Refuse));
    testing::internal::GetCapturedStderr();
    testing::internal::CaptureStderr();
    EXPECT_EQ(results(*kernels_), expected);
    EXPECT_EQ(results(*kernels_), expected);
    return testing::internal::GetCapturedStderr();
  }

  std::vector<uint8_t> BytesOf(View view) {
    return Downloaded<uint8_t>(
        View::Of(view.data, view.dtype, view.rows, view.stride * SizeOf(view.dtype)));
  }

  static FusedAttention Refuse(const AttentionCall& /*call*/) {
    Fail(ErrorCode::kUnimplemented, "no such engine");
  }

  FusedAttention Compile(const AttentionCall& like) {
    compiled_batches_.push_back(like.shape.batch);
    return [this, batch = like.shape.batch](const AttentionCall& call) {
      EXPECT_EQ(call.shape.batch, batch);
      run_batches_.push_back(batch);
      PlainAttention(device_, call);
      spoil_(call);
    };
  }

  std::function<void(const AttentionCall&)> spoil_ = [](const AttentionCall&) {};
  std::vector<int64_t> compiled_batches_, run_batches_;
  std::unique_ptr<AttentionKernels> kernels_ =
      NewAttentionKernels(device_, [this](const AttentionCall& call) { return Compile(call); });
};

TEST_F(AttentionChoice, EachDirectionIsCompiledAndTriedOnceAndThenUsed) {
  EXPECT_THAT(Train(kShape), IsEmpty());
  EXPECT_THAT(compiled_batches_, ElementsAre(3, 3));
  EXPECT_THAT(run_batches_,
              ElementsAre(3, 3, 3, 3, 3, 3));  // The kernel that trains is the one tried.
}

TEST_F(AttentionChoice, OtherStridesNeedAnotherKernel) {
  const AttentionShape small = {1, 9, 9, 2, 1, 8};
  Train(small);
  Train(small);
  EXPECT_EQ(compiled_batches_.size(), 2);
  EXPECT_THAT(Train(small, DType::kBF16, 8), IsEmpty());
  EXPECT_EQ(compiled_batches_.size(), 4);
}

TEST_F(AttentionChoice, TheKernelsKeptAreBounded) {
  int compilations = 0;
  kernels_ = NewAttentionKernels(device_, [&](const AttentionCall& call) {
    ++compilations;
    return Refuse(call);
  });
  const View in = Unwritten(DType::kBF16, 2, 8 * 257), out = Unwritten(DType::kBF16, 2, 8);
  const View log_sum_exp = Unwritten(DType::kF32, 1, 2);
  Fill(device_, in, 1);
  const auto attend = [&](int64_t layout) {
    const View x = {in.data, in.dtype, 2, 8, 8 * layout};
    kernels_->Attention({1, 2, 2, 1, 1, 8}, {x, x, x}, out, log_sum_exp);
  };
  for (int64_t layout = 1; layout <= 256; ++layout) attend(layout);
  attend(1);
  EXPECT_EQ(compilations, 256);
  attend(257);
  attend(1);
  EXPECT_EQ(compilations, 258);
}

TEST_F(AttentionChoice, Fp32GenerationAndUnalignedRowsNeverReachTheLibrary) {
  EXPECT_THAT(Train(kShape, DType::kF32), IsEmpty());
  EXPECT_THAT(Train({3, 2, 9, 2, 1, 8}), IsEmpty());
  EXPECT_THAT(Train({3, 9, 9, 2, 1, 8, /*is_one_off=*/true}), IsEmpty());
  EXPECT_THAT(Train(kShape, DType::kBF16, 4), HasSubstr("not aligned"));
  EXPECT_THAT(compiled_batches_, IsEmpty());
}

TEST_F(AttentionChoice, PackedSequencesReachTheLibraryIfEvenAndWithoutDropout) {
  const View x = Unwritten(DType::kBF16, 6, 8), out = Unwritten(DType::kBF16, 6, 8);
  Fill(device_, x, 1);
  const auto attend = [&](const std::vector<int32_t>& starts, int64_t longest, float rate) {
    kernels_->PackedAttention({Uploaded(DType::kI32, 1, starts), longest, 1, 8}, {x, x, x},
                              {rate, Filled(6, 2, 0.5F)}, out, Filled(1, 6, 0));
    return std::string(device_.last_implementation());
  };
  EXPECT_EQ(attend({0, 3, 6}, 3, 0), "cuDNN");
  EXPECT_EQ(attend({0, 3, 6}, 3, 0.1F), "plain");
  EXPECT_EQ(attend({0, 2, 6}, 4, 0), "plain");
  EXPECT_EQ(attend({0, 6}, 6, 0), "plain");
}

TEST_F(AttentionChoice, ARefusalIsPassedOnOnce) {
  kernels_ = NewAttentionKernels(device_, Refuse);
  EXPECT_EQ(Train(kShape),
            "warning: attention over 9 positions with heads of width 8 uses the slower plain "
            "kernels: no such engine\n");
  EXPECT_THAT(Train({1, 5, 5, 2, 1, 8}), IsEmpty());
}

TEST_F(AttentionChoice, AWrongOutputOfAnyKindIsNoticed) {
  using Call = const AttentionCall&;
  const std::pair<const char*, View (*)(Call)> outputs[] = {
      {"'s output", [](Call call) { return call.backward() ? View() : call.out; }},
      {"log-sum-exp", [](Call call) { return call.backward() ? View() : call.log_sum_exp; }},
      {"of the queries", [](Call call) { return call.d_in.q; }},
      {"of the keys", [](Call call) { return call.d_in.k; }},
      {"of the values", [](Call call) { return call.d_in.v; }}};
  for (const auto& [name, output_of] : outputs) {
    for (const float wrong : {5.0F, std::numeric_limits<float>::quiet_NaN()}) {
      spoil_ = [&, select = output_of](Call call) {
        if (const View view = select(call)) {
          Fill(device_, view.Rows(view.rows - 1, 1).Columns(0, 1), wrong);
        }
      };
      kernels_ = NewAttentionKernels(device_, [this](Call call) { return Compile(call); });
      EXPECT_THAT(Train(kShape, DType::kBF16, 8), HasSubstr(name));
    }
  }
}

}  // namespace
}  // namespace starmoe::cuda
