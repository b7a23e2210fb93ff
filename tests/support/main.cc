// With STARMOE_NO_SKIPS set, as in CI, a test that cannot run fails.

#include <gtest/gtest.h>

#include <cstdlib>

namespace {

struct FailSkippedTests final : testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Skipped()) ADD_FAILURE() << "STARMOE_NO_SKIPS is set, so this test must run";
  }
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const char* no_skips = std::getenv("STARMOE_NO_SKIPS");
  if (no_skips != nullptr && *no_skips != 0) {
    testing::UnitTest::GetInstance()->listeners().Append(new FailSkippedTests);
  }
  return RUN_ALL_TESTS();
}
