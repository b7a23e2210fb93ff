// The host execution must find what it claims to find.

#include <cublasLt.h>
#include <gmock/gmock.h>

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <vector>

#include "tests/cuda_host/fixture.h"
#include "tests/cuda_host/intrinsics.h"
#include "tests/cuda_host/planted_bugs.h"

namespace starmoe::cuda {
namespace {

using testing::Each;
using testing::ExitedWithCode;

class Planted : public OnHost,
                public testing::WithParamInterface<std::tuple<PlantedBug, ThreadOrder>> {};

TEST_P(Planted, IsFoundAndItsCorrectionIsNot) {
  const auto [bug, order] = GetParam();
  TheMachine().order = order;
  const auto run = [&, program = bug.run](bool planted) {
    program(device_, Filled(1, kPlantedFloats, 0).Row<float>(),
            Unwritten(DType::kF32, 1, kPlantedFloats).Row<float>(), planted);
    device_.Synchronize();
  };
  run(false);
  EXPECT_EXIT(run(true), ExitedWithCode(1), bug.finding);
}

INSTANTIATE_TEST_SUITE_P(
    Shim, Planted,
    testing::Combine(testing::ValuesIn(PlantedBugs().begin(), PlantedBugs().end()), kBothOrders),
    [](const auto& test) {
      return std::get<0>(test.param).name + NameOf(std::get<1>(test.param));
    });

using Shim = OnHost;

TEST_F(Shim, NewMemoryIsPoisoned) {
  EXPECT_THAT(Downloaded(Unwritten(DType::kF32, 1, 100)), Each(testing::IsNan()));
}

TEST_F(Shim, NothingRunsUntilTheHostWaits) {
  float value = 0;
  cudaMemcpyAsync(&value, Filled(1, 1, 7).data, sizeof(value), cudaMemcpyDeviceToHost,
                  device_.Stream());
  EXPECT_EQ(value, 0);
  device_.Synchronize();
  EXPECT_EQ(value, 7);
}

TEST_F(Shim, ReverseOrderStartsFromTheLastThreadOfTheLastBlock) {
  for (const ThreadOrder order : {ThreadOrder::kForward, ThreadOrder::kReverse}) {
    TheMachine().order = order;
    std::vector<Observation> seen(6 * kObservers);
    const int64_t bytes = seen.size() * sizeof(Observation);
    const DeviceBuffer results = device_.Allocate(bytes);
    Observe(device_, Filled(1, 1, 0).Row<float>(), static_cast<Observation*>(results.get()));
    device_.Download(results.get(), seen.data(), bytes);
    EXPECT_EQ((order == ThreadOrder::kForward ? seen.front() : seen.back()).before_atomic_add, 0);
  }
}

// A valid column-major matmul, d[2,4] = a[2,3] b[3,4], for the tests to spoil.
class CublasDouble : public OnHost {
 protected:
  void Multiply() {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDescOpaque_t matmul;
    cublasLtMatrixLayoutOpaque_t a, b, d;
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t choice;
    int count = 0;
    cublasLtCreate(&handle);
    cublasLtMatmulDescInit(&matmul, compute_, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(&matmul, CUBLASLT_MATMUL_DESC_TRANSA, &a_form_, 4);
    cublasLtMatrixLayoutInit(&a, CUDA_R_32F, 2, 3, a_leading_);
    cublasLtMatrixLayoutInit(&b, CUDA_R_32F, 3, 4, 3);
    cublasLtMatrixLayoutInit(&d, d_type_, 2, 4, 2);
    cublasLtMatmulPreferenceInit(&preference);
    cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &promised_workspace_, 8);
    cublasLtMatmulAlgoGetHeuristic(handle, &matmul, &a, &b, &d, &d, &preference, 1, &choice,
                                   &count);
    const float alpha = 1;
    cublasLtMatmul(handle, &matmul, &alpha, a_.data, &a, b_.data, &b, &beta_, d_.data, &d, d_.data,
                   &d, &choice.algo, nullptr, 0, device_.Stream());
    device_.Synchronize();
    cublasLtDestroy(handle);
  }

  template <typename T>
  void ExpectFinding(T& setting, std::type_identity_t<T> wrong, const char* finding) {
    EXPECT_EXIT((setting = wrong, Multiply()), ExitedWithCode(1), finding);
  }

  View a_ = Uploaded<float>(DType::kF32, 1, {1, 10, 2, 20, 3, 30});
  View b_ = Uploaded<float>(DType::kF32, 1, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1});
  View d_ = Unwritten(DType::kF32, 1, 8);
  cublasComputeType_t compute_ = CUBLAS_COMPUTE_32F;
  cublasOperation_t a_form_ = CUBLAS_OP_N;
  cudaDataType d_type_ = CUDA_R_32F;
  int64_t a_leading_ = 2;
  uint64_t promised_workspace_ = 0;
  float beta_ = 0;
};

TEST_F(CublasDouble, MultipliesByColumnsWithoutReadingC) {
  Multiply();
  EXPECT_THAT(Downloaded(d_), testing::ElementsAre(1, 10, 2, 20, 3, 30, 6, 60));
}

TEST_F(CublasDouble, EnforcesTheDocumentedRules) {
  ExpectFinding(a_leading_, 1, "leading dimension");
  ExpectFinding(a_leading_, 3, "out of bounds");
  ExpectFinding(a_form_, CUBLAS_OP_T, "extents");
  ExpectFinding(d_type_, CUDA_R_16BF, "combination of types");
  ExpectFinding(compute_, CUBLAS_COMPUTE_32F_FAST_TF32, "true fp32");
  ExpectFinding(a_, b_.Columns(4, 6), "A is not aligned");
  ExpectFinding(promised_workspace_, 1024, "workspace");
  ExpectFinding(beta_, 1, "never written");
  ExpectFinding(d_, b_, "race");
}

}  // namespace
}  // namespace starmoe::cuda
