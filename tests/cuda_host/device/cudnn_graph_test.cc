#ifdef STARMOE_HAS_CUDNN

#include <gmock/gmock.h>

#include <cstdint>
#include <vector>

#include "engine/base/error.h"
#include "engine/cuda/cudnn_attention.h"

namespace starmoe::cuda {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The call reads one packed projection. Validation reads only the layout.
void Validate(const AttentionShape& s, bool backward, int compute_capability = 90,
              bool causal = true) {
  const int64_t tokens = s.batch * s.keys;
  const int64_t q_cols = s.heads * s.head_dim, kv_cols = s.kv_heads * s.head_dim;
  std::vector<BF16> row(q_cols + 2 * kv_cols);
  const View packed = View::Of(row.data(), DType::kBF16, tokens, row.size());
  const View out = View::Of(row.data(), DType::kBF16, tokens, q_cols);
  const Qkv qkv = {packed.Columns(0, q_cols), packed.Columns(q_cols, kv_cols),
                   packed.Columns(q_cols + kv_cols, kv_cols)};
  ValidateForCudnn({s, qkv, out, View::Of(row.data(), DType::kF32, s.batch * s.heads, s.keys),
                    backward ? out : View(), backward ? qkv : Qkv(), causal ? View() : out},
                   compute_capability);
}

TEST(CudnnGraph, AcceptsTheShapesOfRealModels) {
  for (const int capability : {80, 86, 89, 90, 100, 120}) {
    for (const AttentionShape& shape : {AttentionShape{64, 1024, 1024, 12, 12, 64},
                                        {64, 1024, 1024, 12, 4, 64},
                                        {2, 4096, 4096, 32, 8, 128},
                                        {1, 197, 197, 3, 1, 24}}) {
      EXPECT_NO_THROW(Validate(shape, false, capability)) << capability << " " << shape.keys;
      EXPECT_NO_THROW(Validate(shape, true, capability)) << capability << " " << shape.keys;
    }
  }
}

TEST(CudnnGraph, AcceptsAVitWithoutTheCausalMask) {
  for (const int capability : {80, 90, 100}) {
    for (const bool backward : {false, true}) {
      EXPECT_NO_THROW(Validate({64, 197, 197, 12, 12, 64}, backward, capability, /*causal=*/false));
    }
  }
}

TEST(CudnnGraph, RefusesAndSaysWhy) {
  for (const bool backward : {false, true}) {
    EXPECT_THAT(([&] { Validate({2, 128, 128, 4, 4, 20}, backward); }),
                ThrowsMessage<Error>(HasSubstr("multiple of 8")));
    EXPECT_THAT(([&] { Validate({2, 128, 128, 12, 5, 64}, backward); }),
                ThrowsMessage<Error>(HasSubstr("number of heads")));
  }
}

TEST(CudnnGraph, WideHeadsGoBackwardOnHopperButNotOnAmpere) {
  const AttentionShape shape = {2, 128, 128, 4, 4, 256};
  EXPECT_NO_THROW(Validate(shape, true, 90));
  EXPECT_THAT([&] { Validate(shape, true, 80); }, ThrowsMessage<Error>(HasSubstr("128")));
}

TEST(CudnnGraph, LengthsWithAKnownFaultGoOnlyForward) {
  const AttentionShape shape = {2, 192, 192, 4, 4, 64};
  EXPECT_NO_THROW(Validate(shape, false));
  EXPECT_THAT([&] { Validate(shape, true); }, ThrowsMessage<Error>(HasSubstr("NaN")));
}

}  // namespace
}  // namespace starmoe::cuda

#endif
