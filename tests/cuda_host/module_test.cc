// STARMOE_MODULE is the host's module in one test program, and the real one in the other.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <memory>

#include "engine/backend/cuda_module.h"
#include "engine/base/error.h"
#include "engine/selftest/selftest.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

class CudaModule : public testing::Test {
 protected:
  void SetUp() override {
    module_ = dlopen(STARMOE_MODULE, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(module_, nullptr) << dlerror();
    entry_ = reinterpret_cast<decltype(entry_)>(dlsym(module_, kCudaModuleEntry));
    ASSERT_NE(entry_, nullptr);
  }

  void* module_ = nullptr;
  decltype(&StarmoeNewCudaBackend) entry_ = nullptr;
};

TEST_F(CudaModule, KeepsItsRuntimeToItself) { EXPECT_EQ(dlsym(module_, "cudaMalloc"), nullptr); }

TEST_F(CudaModule, RejectsADeviceThatIsNotThere) {
  EXPECT_THAT([&] { entry_(1000, {}); }, IsRejected("CUDA"));
}

TEST_F(CudaModule, RunsKernels) {
  std::unique_ptr<Backend> backend;
  try {
    backend.reset(entry_(0, {}));
  } catch (const Error& error) {
    if (!error.input_at_fault()) throw;
    GTEST_SKIP() << error.what();
  }
  int count = 0;
  for (const KernelCase& kernel_case : KernelCases()) {
    if (kernel_case.large || !kernel_case.name.starts_with("RmsNormBackward")) continue;
    const CaseResult result = RunKernelCase(kernel_case, *backend);
    EXPECT_TRUE(result.passed) << kernel_case.name << ": " << result.detail;
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace starmoe
