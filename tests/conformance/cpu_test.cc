#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>
#include <set>
#include <string>

#include "engine/base/hash.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/selftest/selftest.h"
#include "tests/support/program.h"

namespace starmoe {
namespace {

std::string KernelOf(const KernelCase& c) { return c.name.substr(0, c.name.find('_')); }

std::set<std::string> Kernels() {
  std::set<std::string> kernels;
  for (const KernelCase& c : KernelCases()) kernels.insert(KernelOf(c));
  return kernels;
}

// A test for each kernel, because ctest would start a process for each of a thousand cases.
class CpuKernel : public testing::TestWithParam<std::string> {};

TEST_P(CpuKernel, MatchesTheReference) {
  const std::unique_ptr<Backend> cpu = NewCpuBackend();
  for (const KernelCase& c : KernelCases()) {
    if (KernelOf(c) != GetParam()) continue;
    // The reference is slow under the sanitizers, so their short form has no large cases.
    // Under a lower instruction set one in four of them runs.
    const bool is_repeat = std::getenv("ONEDNN_MAX_CPU_ISA") != nullptr && Hash(c.name) % 4 != 0;
    if (c.large && (kSanitized || is_repeat) && !IsLongRun()) continue;
    const CaseResult result = RunKernelCase(c, *cpu);
    EXPECT_TRUE(result.passed) << c.name << ": " << result.detail << "; " << result.error
                               << " times the tolerance";
  }
}

INSTANTIATE_TEST_SUITE_P(Every, CpuKernel, testing::ValuesIn(Kernels()),
                         [](const auto& kernel) { return kernel.param; });

}  // namespace
}  // namespace starmoe
