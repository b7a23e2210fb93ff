// The other tests run whatever cases there are. These see that no kernel is left without any.

#include <gmock/gmock.h>

#include <set>
#include <string>

#include "engine/backend/watched.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/selftest/selftest.h"

namespace starmoe {
namespace {

std::set<std::string> DeclaredKernels() {
  std::set<std::string> kernels;
#define STARMOE_KERNEL_SET(Set)
#define STARMOE_KERNEL(Name, ...) kernels.insert(#Name)
#include "engine/backend/kernel_list.h"
  return kernels;
}

struct CalledKernels final : KernelWatcher {
  void Begin(const KernelCall& call) override {
    if (call.flops + call.bytes > 0) names.insert(call.name);
  }
  void End(const KernelCall& /*call*/, const char* /*implementation*/) override {}

  std::set<std::string> names;
};

// Returns the kernels that no small case of their name gives any work.
std::set<std::string> KernelsWithoutACase(const std::vector<KernelCase>& cases) {
  std::set<std::string> left = DeclaredKernels();
  CalledKernels called;
  const std::unique_ptr<Backend> cpu = Watched(NewCpuBackend(), called);
  for (const KernelCase& c : cases) {
    const std::string kernel = c.name.substr(0, c.name.find('_'));
    if (c.large || !left.contains(kernel)) continue;
    called.names.clear();
    // A failure here alone means that kernel_list.h names the arguments in the wrong order.
    EXPECT_TRUE(RunKernelCase(c, *cpu).passed) << c.name;
    if (called.names.contains(kernel)) left.erase(kernel);
  }
  return left;
}

TEST(Coverage, EveryKernelHasACase) {
  EXPECT_THAT(KernelsWithoutACase(KernelCases()), testing::IsEmpty());
}

TEST(Coverage, AKernelWhoseCasesAreGoneOrEmptyIsNamed) {
  std::vector<KernelCase> cases = KernelCases();
  std::erase_if(cases, [](const KernelCase& c) { return c.name.starts_with("Tril_"); });
  for (KernelCase& c : cases) {
    if (c.name.starts_with("AdamW_")) c.call = [](selftest::Trial&) {};
  }
  EXPECT_THAT(KernelsWithoutACase(cases), testing::ElementsAre("AdamW", "Tril"));
}

}  // namespace
}  // namespace starmoe
