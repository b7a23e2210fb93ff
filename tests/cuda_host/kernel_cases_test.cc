// The cases of `starmoe selftest`, through the whole back end, with the checker on.

#include <gtest/gtest.h>

#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "engine/backend/cuda_module.h"
#include "engine/base/hash.h"
#include "engine/selftest/selftest.h"
#include "tests/cuda_host/fixture.h"
#include "tests/support/program.h"

namespace starmoe::cuda {
namespace {

std::string KernelOf(const KernelCase& kernel_case) {
  return kernel_case.name.substr(0, kernel_case.name.find('_'));
}

std::set<std::string> Kernels() {
  std::set<std::string> kernels;
  for (const KernelCase& kernel_case : KernelCases()) kernels.insert(KernelOf(kernel_case));
  return kernels;
}

// The short form takes one in three of the large cases, chosen by their names.
void ExpectCasesPass(const std::string& kernel, bool with_large) {
  const std::unique_ptr<Backend> backend(StarmoeNewCudaBackend(0));
  int count = 0;
  for (const KernelCase& kernel_case : KernelCases()) {
    if (KernelOf(kernel_case) != kernel || kernel_case.precision == Precision::kInt16) continue;
    if (kernel_case.large && !(with_large && (IsLongRun() || Hash(kernel_case.name) % 3 == 0)))
      continue;
    const CaseResult result = RunKernelCase(kernel_case, *backend);
    EXPECT_TRUE(result.passed) << kernel_case.name << ": " << result.detail;
    ++count;
  }
  EXPECT_GT(count, 0);
}

class CudaKernel : public OnHost,
                   public testing::WithParamInterface<std::tuple<std::string, ThreadOrder>> {};

TEST_P(CudaKernel, MatchesTheReference) {
  const auto& [kernel, order] = GetParam();
  TheMachine().order = order;
  // The large cases send the grid-stride loops round. Those of matmuls would take minutes.
  const bool has_matmuls = kernel.find("Attention") != std::string::npos ||
                           kernel.starts_with("Grouped") || kernel.ends_with("Gemm") ||
                           kernel == "HebbianSums";
  ExpectCasesPass(kernel, !has_matmuls && order == ThreadOrder::kForward);
}

INSTANTIATE_TEST_SUITE_P(OnHost, CudaKernel,
                         testing::Combine(testing::ValuesIn(Kernels()), kBothOrders),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + NameOf(std::get<1>(test.param));
                         });

TEST_F(OnHost, MatMulsAreRightWhenCublasHasNoAlgorithm) {
  TheMachine().cublas_has_algorithms = false;
  for (const char* kernel : {"Gemm", "GroupedGemm", "GroupedOuterProduct"}) {
    ExpectCasesPass(kernel, false);
  }
}

}  // namespace
}  // namespace starmoe::cuda
