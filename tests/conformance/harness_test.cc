// The cases must accept a right back end and catch each of a range of wrong ones.

#include <gmock/gmock.h>

#include <bit>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"
#include "engine/reference/reference_backend.h"
#include "engine/selftest/selftest.h"

namespace starmoe {
namespace {

using reference::Define;
using reference::Get;
using reference::Set;
using testing::HasSubstr;

enum class Fault {
  kNone,
  kSkipsLastColumn,
  kReadsOutput,
  kIgnoresAdd,
  kUsesTf32,
  kTruncatesResult,
  kRoundsBeforeAdding,
  kWritesBeforeStart,
  kWritesPastEnd,
  kWritesGap,
  kChangesInput,
  kAssumesAlignment,
  kThrows,
  kReadsSpareRows,
  kSkipsEmptyGroup,
  kMissesFirstKey,
  kAssumesEqualStrides,
  kScalesKeyGradient,
  kSharesDropoutKey,
  kIgnoresRopeDirection,
};

float KeepBits(double value, int fraction_bits) {
  const uint32_t mask = ~0U << (23 - fraction_bits);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) & mask);
}

// The reference kernels, with one fault in their matmuls or their attention.
class FaultyKernels final : public GemmKernels, public AttentionKernels {
 public:
  explicit FaultyKernels(Fault fault) : fault_(fault) {}

 private:
  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    if (c.size() == 0) return;
    if (fault_ == Fault::kThrows) Fail(ErrorCode::kInternal, "the device is lost");
    if (fault_ == Fault::kAssumesAlignment && reinterpret_cast<uintptr_t>(b.data) % 16 != 0) return;

    std::vector<float> a_values(a.size()), products(c.size());
    const View wide_a = View::Of(a_values.data(), DType::kF32, a.rows, a.cols);
    const View product = View::Of(products.data(), DType::kF32, c.rows, c.cols);
    Define(wide_a, [&](int64_t i, int64_t j) {
      return KeepBits(Get(a, i, j), fault_ == Fault::kUsesTf32 ? 10 : 23);
    });
    right_->gemm().Gemm(wide_a, a_form, b, b_form, product, Write::kReplace);

    const auto result = [&](int64_t i, int64_t j) -> double {
      const float value = product.Row<float>(i)[j];
      const bool narrow = c.dtype == DType::kBF16;
      if (fault_ == Fault::kReadsOutput) return value + 0 * Get(c, i, j);
      if (fault_ == Fault::kTruncatesResult && narrow) return KeepBits(value, 7);
      if (fault_ == Fault::kRoundsBeforeAdding && narrow) return static_cast<float>(BF16(value));
      return value;
    };
    Define(c.Columns(0, c.cols - (fault_ == Fault::kSkipsLastColumn)), result,
           fault_ == Fault::kIgnoresAdd ? Write::kReplace : write);

    if (fault_ == Fault::kWritesBeforeStart) Set(c, 0, -1, 0);
    if (fault_ == Fault::kWritesPastEnd) Set(c, c.rows, 0, 0);
    if (fault_ == Fault::kWritesGap && !c.contiguous()) Set(c, 0, c.cols, 0);
    if (fault_ == Fault::kChangesInput && a.size() > 0) Set(a, 0, 0, 2);
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    right_->gemm().GroupedGemm(a, b, b_form, groups, c);
    if (fault_ != Fault::kReadsSpareRows) return;
    if (c.size() > 0 && a.size() > 0) Set(c, 0, 0, 0 * Get(a, a.rows - 1, 0), Write::kAdd);
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    Groups kept = groups;
    if (fault_ == Fault::kSkipsEmptyGroup && Get(groups.offsets, 0, 1) == 0) {
      kept.offsets = groups.offsets.Columns(1, groups.count());
      c = c.Rows(a.cols, c.rows - a.cols);
    }
    right_->gemm().GroupedOuterProduct(a, b, kept, c, write);
  }

  void Attention(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp) override {
    AttentionShape seen = shape;
    Qkv read = in;
    if (fault_ == Fault::kAssumesEqualStrides) read.v.stride = in.k.stride;
    if (fault_ == Fault::kMissesFirstKey && shape.batch == 1 && shape.keys > shape.queries) {
      --seen.keys;
      read = {in.q, in.k.Rows(1, seen.keys), in.v.Rows(1, seen.keys)};
    }
    right_->attention().Attention(seen, read, out, log_sum_exp);
  }

  void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                         View d_out, const Qkv& d_in) override {
    right_->attention().AttentionBackward(shape, in, out, log_sum_exp, d_out, d_in);
    if (fault_ != Fault::kScalesKeyGradient) return;
    Define(d_in.k, [&](int64_t i, int64_t j) { return 1.03 * Get(d_in.k, i, j); });
  }

  void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                       View out, View log_sum_exp) override {
    Qkv read = in;
    if (fault_ == Fault::kAssumesEqualStrides) read.v.stride = in.k.stride;
    right_->attention().PackedAttention(shape, read, Seen(dropout), out, log_sum_exp);
  }

  void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp, View d_out, const Qkv& d_in) override {
    right_->attention().PackedAttentionBackward(shape, in, Seen(dropout), out, log_sum_exp, d_out,
                                                d_in);
    if (fault_ != Fault::kScalesKeyGradient) return;
    Define(d_in.k, [&](int64_t i, int64_t j) { return 1.03 * Get(d_in.k, i, j); });
  }

  DropoutMask Seen(DropoutMask dropout) const {
    if (fault_ == Fault::kSharesDropoutKey) dropout.keys.stride = 0;
    return dropout;
  }

  void Rope(View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form) override {
    right_->attention().Rope(x, head_dim, pairs, table,
                             fault_ == Fault::kIgnoresRopeDirection ? Transposed::kNo : form);
  }

  Fault fault_;
  std::unique_ptr<Backend> right_ = NewReferenceBackend();
};

class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(Fault fault) {
    kernels_.gemm = std::make_unique<FaultyKernels>(fault);
    kernels_.recurrence = reference::NewRecurrenceKernels();
    kernels_.attention = std::make_unique<FaultyKernels>(fault);
    kernels_.norm = reference::NewNormKernels();
    kernels_.elementwise = reference::NewElementwiseKernels();
    kernels_.encoder = reference::NewEncoderKernels();
    kernels_.routing = reference::NewRoutingKernels();
    kernels_.gate = reference::NewGateKernels();
    kernels_.loss = reference::NewLossKernels();
    kernels_.optimizer = reference::NewOptimizerKernels();
  }

 private:
  std::string Description() const override { return "faulty"; }
  Precision FastestPrecision() const override { return Precision::kFp32; }
  int64_t AvailableBytes() const override { return right_->AvailableBytes(); }
  int64_t LogitChunkElements() const override { return right_->LogitChunkElements(); }
  void* Allocate(int64_t bytes) override { return right_->Allocate(bytes); }
  void Free(void* data, int64_t bytes) noexcept override { right_->Free(data, bytes); }
  void Upload(const void* from, void* to, int64_t size) override { right_->Upload(from, to, size); }
  void Download(const void* from, void* to, int64_t size) override {
    right_->Download(from, to, size);
  }
  void Synchronize() override {}

  std::unique_ptr<Backend> right_ = NewReferenceBackend();
};

// The first of the small cases with this prefix to fail, with its detail; empty if none does.
std::string FirstFailure(Fault fault, std::string_view prefix, DType dtype) {
  FaultyBackend backend(fault);
  for (const KernelCase& c : KernelCases()) {
    if (c.large || Name(c.precision) != Name(dtype) || !c.name.starts_with(prefix)) continue;
    const CaseResult result = RunKernelCase(c, backend);
    EXPECT_EQ(result.passed, result.error <= 1) << c.name;
    if (!result.passed) return c.name + ": " + result.detail;
  }
  return "";
}

TEST(Harness, NamesAreDistinctIdentifiers) {
  std::set<std::string> names;
  for (const KernelCase& c : KernelCases()) {
    EXPECT_THAT(c.name, testing::MatchesRegex("[A-Za-z][A-Za-z0-9_]*"));
    EXPECT_TRUE(names.insert(c.name).second) << c.name;
  }
}

class HarnessInType : public testing::TestWithParam<DType> {
 protected:
  static std::string Failure(Fault fault, std::string_view prefix) {
    return FirstFailure(fault, prefix, GetParam());
  }
};

TEST_P(HarnessInType, AcceptsARightBackEnd) { EXPECT_EQ(Failure(Fault::kNone, ""), ""); }

TEST_P(HarnessInType, CatchesWrongResults) {
  EXPECT_THAT(Failure(Fault::kSkipsLastColumn, "Gemm"), HasSubstr("nan for"));
  EXPECT_THAT(Failure(Fault::kIgnoresAdd, "Gemm"), HasSubstr("_add"));
  EXPECT_THAT(Failure(Fault::kAssumesAlignment, "Gemm"), HasSubstr("with buffer 1 unaligned"));
  EXPECT_THAT(Failure(Fault::kSkipsEmptyGroup, "GroupedOuterProduct"), HasSubstr("nan for 0"));
  EXPECT_THAT(Failure(Fault::kMissesFirstKey, "Attention_"), HasSubstr("q1_k197"));
  EXPECT_THAT(Failure(Fault::kAssumesEqualStrides, "Attention_"), HasSubstr("nan for"));
  EXPECT_THAT(Failure(Fault::kScalesKeyGradient, "AttentionBackward"), HasSubstr("buffer 4"));
  EXPECT_THAT(Failure(Fault::kIgnoresRopeDirection, "Rope"), HasSubstr("Rope_T"));
}

TEST_P(HarnessInType, CatchesWrongPackedAttention) {
  EXPECT_THAT(Failure(Fault::kAssumesEqualStrides, "PackedAttention_"), HasSubstr("nan for"));
  EXPECT_THAT(Failure(Fault::kSharesDropoutKey, "PackedAttention_"), HasSubstr("_dropout"));
  EXPECT_THAT(Failure(Fault::kSharesDropoutKey, "PackedAttentionBackward"), HasSubstr("_dropout"));
  EXPECT_THAT(Failure(Fault::kScalesKeyGradient, "PackedAttentionBackward"), HasSubstr("ragged"));
}

TEST_P(HarnessInType, CatchesStrayReads) {
  EXPECT_THAT(Failure(Fault::kReadsOutput, "Gemm"), HasSubstr("nan for"));
  EXPECT_THAT(Failure(Fault::kReadsSpareRows, "GroupedGemm"), HasSubstr("nan for"));
}

TEST_P(HarnessInType, CatchesStrayWrites) {
  EXPECT_THAT(Failure(Fault::kWritesBeforeStart, "Gemm"), HasSubstr("1 before its start"));
  EXPECT_THAT(Failure(Fault::kWritesPastEnd, "Gemm"), HasSubstr("1 after its end"));
  EXPECT_THAT(Failure(Fault::kWritesGap, "Gemm"), HasSubstr("[0,8] was overwritten"));
  EXPECT_THAT(Failure(Fault::kChangesInput, "Gemm"), HasSubstr("[0,0] was overwritten"));
}

TEST_P(HarnessInType, ReportsWhatTheBackEndThrows) {
  EXPECT_THAT(Failure(Fault::kThrows, "Gemm"), HasSubstr("the device is lost"));
}

INSTANTIATE_TEST_SUITE_P(Each, HarnessInType, testing::Values(DType::kF32, DType::kBF16),
                         [](const auto& type) { return std::string(Name(type.param)); });

TEST(Harness, CatchesLostPrecision) {
  EXPECT_NE(FirstFailure(Fault::kUsesTf32, "Gemm", DType::kF32), "");
  EXPECT_NE(FirstFailure(Fault::kTruncatesResult, "Gemm", DType::kBF16), "");
  EXPECT_THAT(FirstFailure(Fault::kRoundsBeforeAdding, "Gemm", DType::kBF16), HasSubstr("_add"));
}

}  // namespace
}  // namespace starmoe
