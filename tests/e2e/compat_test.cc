// Runs that earlier releases wrote, in tests/compat. Each was cut back to its checkpoint of step 3,
// and keeps the metrics of all six steps.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/support/program.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

class AReleasedRun : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    fs::copy(SourceFolder() / "tests/compat" / std::get<0>(GetParam()), work.path(),
             fs::copy_options::recursive);
  }

  const std::string run = std::get<1>(GetParam());
  Workspace work;
};

INSTANTIATE_TEST_SUITE_P(Compat, AReleasedRun,
                         testing::Combine(testing::Values("version-1"),
                                          testing::Values("llama", "bert", "vit")),
                         [](const auto& test) {
                           return std::get<1>(test.param) + std::to_string(test.index);
                         });

// A released run's weights, moments, router state, data order and draws must keep their meaning.
TEST_P(AReleasedRun, ContinuesAsItOnceDid) {
  const std::vector<nlohmann::json> before = work.Metrics(run);
  ASSERT_THAT(work.Run({"train", run + ".yaml"}), Exits(0, "from step 3"));
  const std::vector<nlohmann::json> after = work.Metrics(run);
  ASSERT_EQ(after.size(), 6);
  for (size_t line = 0; line < after.size(); ++line) {
    for (const auto& [name, value] : before.at(line).items()) {
      ASSERT_TRUE(after[line].contains(name)) << name;
      if (!value.is_number()) continue;
      const double expected = value;
      EXPECT_NEAR(after[line][name], expected, 1e-4 * std::max(1.0, std::abs(expected)))
          << name << " at step " << line + 1;
    }
  }
}

TEST_P(AReleasedRun, GetsFingerprintsOnceItIsContinued) {
  ASSERT_THAT(work.Run({"train", run + ".yaml", "train.steps=4"}), Exits(0, "from step 3"));
  EXPECT_THAT(work.Run({"train", run + ".yaml", "data.valid_samples=1"}), Exits(2, "data.valid:"));
  EXPECT_THAT(work.Run({"train", run + ".yaml", "train.steps=5"}), Exits(0, "from step 4"));
}

TEST_P(AReleasedRun, IsHeldToTheDefaultsOfNewerKeys) {
  EXPECT_THAT(work.Run({"train", run + ".yaml", "train.freeze=['*.qkv']"}),
              Exits(2, "train.freeze: [] ->"));
  EXPECT_THAT(work.Run({"train", run + ".yaml", "train.branch_from=" + run}),
              Exits(2, "train.branch_from:"));
}

TEST_P(AReleasedRun, ContinuesFromAPipeAndBranches) {
  const std::string piped = fmt::format("mkfifo piped.yaml; cat {}.yaml > piped.yaml &", run);
  ASSERT_THAT(work.Run({"train", run + ".yaml", "out=branch", "train.branch_from=" + run}),
              Exits(0));
  ASSERT_THAT(work.Run({"train", "piped.yaml"}, piped), Exits(0, "from step 3"));
  EXPECT_EQ(work.FinalState("branch"), work.FinalState(run));
}

TEST_P(AReleasedRun, ServesAsAModelARecipeAndAReport) {
  EXPECT_THAT(work.Run({"train", run + ".yaml", "out=tuned", "model.init_from=" + run}), Exits(0));
  EXPECT_THAT(work.Run({"check", run + "/recipe.yaml"}), Exits(0));
  EXPECT_THAT(work.Run({"report", run, "--out", "page.html"}), Exits(0));
}

}  // namespace
}  // namespace starmoe
