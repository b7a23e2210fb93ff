// The table that CUTLASS is given, and the choice between it and cuBLASLt.

#include "engine/cuda/grouped.h"

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/error.h"
#include "engine/cuda/cutlass/grouped_gemm.h"
#include "engine/cuda/kernel_sets.h"
#include "tests/cuda_host/fixture.h"
#include "tests/cuda_host/shim/stream.h"

namespace starmoe::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const GroupedKernel kRight = [](Device& device, const GroupedLaunch& launch) {
  CutlassKernels(device, GroupedVariant::kTall).front().kernel(device, launch);
};

class Grouped : public OnHost {
 protected:
  template <typename T>
  std::vector<T> Array(void* data, int64_t count) {
    return Downloaded<T>(View::Of(data, DType::kI32, 1, count));
  }

  View Bf16(int64_t rows, int64_t cols, float value) {
    return Uploaded(DType::kBF16, rows, std::vector(rows * cols, BF16(value)));
  }

  // Runs a layer's matmuls twice, checks them, and returns the warnings.
  std::string Train(const GroupedKernel& kernel, int64_t width = 8) {
    return Train({{"CUTLASS", kernel}}, width);
  }

  std::string Train(std::vector<NamedGroupedKernel> kernels, int64_t width = 8) {
    const auto gemm = NewGemmKernels(device_, std::move(kernels));
    const Groups groups{Uploaded<int32_t>(DType::kI32, 1, {0, 2, 2, 3})};
    const View x = Bf16(4, width, 1), weights = Bf16(3 * width, width, 2);
    const View y = Bf16(4, width, 9), d_weights = Filled(3 * width, width, 9);
    testing::internal::CaptureStderr();
    for (int pass = 0; pass < 2; ++pass) {
      const int64_t downloads = TheMachine().downloads;
      gemm->GroupedGemm(x, weights, Transposed::kYes, groups, y);
      gemm->GroupedOuterProduct(x, y, groups, d_weights, Write::kReplace);
      reads_ = TheMachine().downloads - downloads;
    }
    const std::vector<BF16> outputs = Downloaded<BF16>(y);
    EXPECT_EQ(float{outputs.front()}, 2 * width);
    EXPECT_EQ(float{outputs.back()}, 9);
    const std::vector<float> gradient = Downloaded(d_weights);
    EXPECT_THAT((std::vector{gradient.front(), gradient[width * width], gradient.back()}),
                ElementsAre(4 * width, 0, 2 * width));
    return testing::internal::GetCapturedStderr();
  }

  int64_t reads_ = -1;  // How often the second round read the offsets.
};

// Only addresses are computed, so the matrices can be larger than the memory.
TEST_F(Grouped, TheTableHoldsEachGroupsSizesAndAddresses) {
  constexpr int64_t kRows = 3'000'000, kK = 4096, kN = 1 << 20;
  const View base = Unwritten(DType::kBF16, 1, 8);
  const Groups groups{Uploaded<int32_t>(DType::kI32, 1, {0, 0, 2'000'001, 2'000'002})};
  const auto bytes_in = [&](const GroupTable::Operand& operand) {
    std::vector<int64_t> addresses = Array<int64_t>(static_cast<void*>(operand.data), 3);
    for (int64_t& address : addresses) address -= reinterpret_cast<int64_t>(base.data);
    return addresses;
  };
  GroupTable table{};
  const auto keep = [&](Device&, const GroupedLaunch& launch) { table = launch.table; };
  const View x = View::Of(base.data, DType::kBF16, kRows, kK),
             y = View::Of(base.data, DType::kBF16, kRows, kN);

  RunGrouped(device_, keep,
             {GroupedPass::kForward, x, View::Of(base.data, DType::kBF16, 3 * kN, kK), y, groups});
  EXPECT_THAT(Array<int32_t>(table.sizes, 9), ElementsAre(0, kN, kK, 2'000'001, kN, kK, 1, kN, kK));
  EXPECT_THAT(bytes_in(table.a), ElementsAre(0, 0, 2'000'001 * kK * 2));
  EXPECT_THAT(bytes_in(table.b), ElementsAre(0, kN * kK * 2, kN * kK * 4));
  EXPECT_THAT(bytes_in(table.c), ElementsAre(0, 0, 2'000'001 * kN * 2));
  EXPECT_THAT(Array<int64_t>(table.b.strides, 3), testing::Each(kK));

  const View d_weights = View::Of(base.data, DType::kF32, 3 * kN, kK);
  RunGrouped(device_, keep, {GroupedPass::kWeightGradient, y, x, d_weights, groups, Write::kAdd});
  EXPECT_THAT(Array<int32_t>(table.sizes, 9), ElementsAre(0, kK, 0, kN, kK, 2'000'001, kN, kK, 1));
  EXPECT_THAT(bytes_in(table.a), ElementsAre(0, 0, 2'000'001 * kN * 2));
  EXPECT_THAT(bytes_in(table.c), ElementsAre(0, kN * kK * 4, kN * kK * 8));
}

TEST_F(Grouped, AKernelThatPassesItsTrialNeedsNoOffsetsOnTheHost) {
  EXPECT_THAT(Train(kRight), IsEmpty());
  EXPECT_EQ(reads_, 0);
}

TEST_F(Grouped, OddWidthsGoToCublasWithOneWarning) {
  EXPECT_THAT(Train(kRight, 6), testing::MatchesRegex("warning: [^\n]*multiples of 8\n"));
  EXPECT_EQ(TheMachine().grouped_launches, 0);
}

TEST_F(Grouped, AKernelThatRefusesIsReplacedWithItsReason) {
  const auto refuse = [](Device&, const GroupedLaunch&) { Fail(ErrorCode::kInternal, "no room"); };
  EXPECT_THAT(Train(refuse), testing::MatchesRegex("warning: [^\n]*slower: CUTLASS: no room\n"));
}

// A slow kernel sleeps a thousand times as long as the other works.
TEST_F(Grouped, TheFastestKernelThatPassesIsChosenForEachPass) {
  const auto slow_in = [](GroupedPass pass, int64_t& calls) {
    return [pass, &calls](Device& device, const GroupedLaunch& launch) {
      kRight(device, launch);
      if (launch.table.count != 3) return;
      ++calls;
      if (launch.pass == pass)
        cuda_host::Enqueue(device.Stream(),
                           [] { std::this_thread::sleep_for(std::chrono::milliseconds(30)); });
    };
  };
  int64_t first = 0, second = 0;
  const auto idle = [](Device&, const GroupedLaunch&) {};
  EXPECT_THAT(Train({{"CUTLASS idle", idle},
                     {"CUTLASS first", slow_in(GroupedPass::kForward, first)},
                     {"CUTLASS second", slow_in(GroupedPass::kWeightGradient, second)}}),
              HasSubstr("left out: CUTLASS idle"));
  constexpr int64_t kTimed = 2 * 3, kChosen = 2;
  EXPECT_EQ(first, kTimed + kChosen);
  EXPECT_EQ(second, kTimed + kChosen);
  EXPECT_STREQ(device_.last_implementation(), "CUTLASS first");
  EXPECT_EQ(reads_, 0);
}

TEST_F(Grouped, OnlyHopperHasMoreThanTheAmpereKernel) {
  EXPECT_EQ(CutlassKernels(device_, GroupedVariant::kTimed).size(), 4);
  TheMachine().compute_capability = 80;
  const Device ampere(0, /*staging_bytes=*/256);
  EXPECT_EQ(CutlassKernels(ampere, GroupedVariant::kTimed).size(), 1);
  EXPECT_THROW(CutlassKernels(ampere, GroupedVariant::kPingPong), Error);
}

TEST_F(Grouped, ExpertsOfLikeSizeShareOneAnswerOfCublasUnlessItDoesNotFit) {
  for (const bool generalizes : {true, false}) {
    TheMachine() = {.cublas_algorithms_generalize = generalizes};
    const Groups groups{Uploaded<int32_t>(DType::kI32, 1, {0, 3, 8, 15, 24})};
    const View y = Bf16(24, 128, 9);
    NewGemmKernels(device_)->GroupedGemm(Bf16(24, 128, 1), Bf16(4 * 128, 128, 2), Transposed::kYes,
                                         groups, y);
    EXPECT_EQ(TheMachine().heuristic_queries, generalizes ? 1 : 5);
    EXPECT_EQ(float{Downloaded<BF16>(y).back()}, 256);
  }
}

TEST_F(Grouped, AKernelThatIsWrongInAnyPassIsReplaced) {
  const auto dropping_a_group = [](GroupedPass pass) {
    return [=](Device& device, GroupedLaunch launch) {
      if (launch.pass == pass) launch.table.count = 4;
      kRight(device, launch);
    };
  };
  EXPECT_THAT(Train(dropping_a_group(GroupedPass::kForward)), HasSubstr("CUTLASS's output"));
  EXPECT_THAT(Train(dropping_a_group(GroupedPass::kInputGradient)), HasSubstr("of the inputs"));
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    const auto always = [=](Device& device, GroupedLaunch launch) {
      if (launch.pass == GroupedPass::kWeightGradient) launch.write = write;
      kRight(device, launch);
    };
    EXPECT_THAT(Train(always), HasSubstr("of the weights"));
    EXPECT_GT(reads_, 0);
  }
}

}  // namespace
}  // namespace starmoe::cuda
