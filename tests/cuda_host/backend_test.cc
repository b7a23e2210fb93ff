// What the kernel cases do not reach: start-up, memory, transfers and the caches.

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

#include "engine/backend/cuda_module.h"
#include "engine/cuda/cublas.h"
#include "engine/cuda/kernel_sets.h"
#include "tests/cuda_host/fixture.h"
#include "tests/support/files.h"

namespace starmoe::cuda {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr Transposed kNo = Transposed::kNo;

using CudaBackend = OnHost;

TEST_F(CudaBackend, SaysWhyItCannotStart) {
  const auto start = [] { delete StarmoeNewCudaBackend(0); };
  TheMachine() = {.driver_status = cudaErrorInsufficientDriver};
  EXPECT_THAT(start, IsRejected("no NVIDIA driver"));
  TheMachine() = {.driver_status = cudaErrorNoDevice};
  EXPECT_THAT(start, IsRejected("no CUDA device"));
  TheMachine() = {.compute_capability = 75};
  EXPECT_THAT(start, IsRejected("7.5", "Ampere"));
  TheMachine() = {.compute_capability = 80};
  EXPECT_NO_THROW(start());
  EXPECT_THAT([] { Check(cudaErrorNoKernelImageForDevice, "a launch"); },
              IsRejected("CMAKE_CUDA_ARCHITECTURES"));
}

TEST_F(CudaBackend, AllocatesUntilMemoryRunsOut) {
  const std::unique_ptr<Backend> backend(StarmoeNewCudaBackend(0));
  const int64_t available = backend->AvailableBytes();
  EXPECT_EQ(backend->Allocate(available + 1), nullptr);
  for (const int64_t bytes : {0, 1, 1 << 20}) {
    void* data = backend->Allocate(bytes);
    ASSERT_NE(data, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 256, 0);
    EXPECT_LE(backend->AvailableBytes(), available - bytes);
    backend->Free(data, bytes);
  }
  EXPECT_EQ(backend->AvailableBytes(), available);
  EXPECT_THAT([&] { device_.Scratch(available + 1); }, IsRejected("a kernel needs"));
}

TEST_F(CudaBackend, TheHostsBufferIsFreeAsSoonAsUploadReturns) {
  // Together they go round the staging memory, which ends in the middle of one.
  std::vector<int32_t> values(750'001);
  const View rows = Unwritten(DType::kI32, 4, values.size());
  for (int row = 0; row < rows.rows; ++row) {
    std::iota(values.begin(), values.end(), row * rows.cols);
    device_.Upload(values.data(), rows.Row<int32_t>(row), values.size() * sizeof(int32_t));
  }
  values.resize(rows.size());
  std::iota(values.begin(), values.end(), 0);
  EXPECT_TRUE(Downloaded<int32_t>(rows) == values);
}

TEST_F(CudaBackend, MayPassFromThreadToThread) {
  const auto optimizer = NewOptimizerKernels(device_);
  const View x = Filled(1, 100, 2), total = Filled(1, 1, 0);
  const auto add = [&] {
    optimizer->AddSquares(x, total);
    device_.Synchronize();
  };
  add();
  std::thread(add).join();
  EXPECT_THAT(Downloaded(total), ElementsAre(800));
}

TEST_F(CudaBackend, ReadsALayersOffsetsOnce) {
  const auto gemm = NewGemmKernels(device_);
  std::vector<int32_t> host_offsets;
  const Groups groups = {Uploaded<int32_t>(DType::kI32, 1, {0, 2, 2, 3}), &host_offsets};
  const View x = Filled(4, 1, 1), y = Filled(4, 1, 9), d_weights = Filled(3, 1, 9);
  gemm->GroupedGemm(x, Uploaded<float>(DType::kF32, 3, {5, 6, 7}), kNo, groups, y);
  gemm->GroupedOuterProduct(x, y, groups, d_weights, Write::kReplace);
  EXPECT_EQ(TheMachine().downloads, 1);
  EXPECT_THAT(Downloaded(y), ElementsAre(5, 5, 7, 9));
  EXPECT_THAT(Downloaded(d_weights), ElementsAre(10, 0, 7));
}

TEST_F(CudaBackend, RemembersABoundedNumberOfAlgorithms) {
  Cublas cublas(device_);
  const View b = Filled(1, 1, 3), c = Filled(2, 1, 0),
             column = Filled(1, Cublas::kMaxChoices + 2, 2);
  // Each stride makes a problem of its own.
  const auto multiply = [&](int64_t stride) {
    ASSERT_TRUE(
        cublas.TryGemm({column.data, DType::kF32, 2, 1, stride}, kNo, b, kNo, c, Write::kReplace));
  };
  constexpr int64_t kLimit = Cublas::kMaxChoices;
  for (int64_t stride = 1; stride <= kLimit; ++stride) multiply(stride);
  multiply(1);
  EXPECT_EQ(TheMachine().heuristic_queries, kLimit);
  multiply(kLimit + 1);
  multiply(1);
  EXPECT_EQ(TheMachine().heuristic_queries, kLimit + 2);
  EXPECT_THAT(Downloaded(c), Each(6));
}

}  // namespace
}  // namespace starmoe::cuda
