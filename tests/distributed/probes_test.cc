#include "tests/support/probes.h"

#include "tests/distributed/ranks.h"

namespace starmoe {
namespace {

using ProbesOnRanks = WithRanks;

TEST_F(ProbesOnRanks, FindWhatOneRankFinds) {
  ASSERT_THAT(work.Train(), Exits(0));
  const Arguments probe = {"probe", "run", "--data", "valid.txt", "--out", "found", "--overwrite"};
  const nlohmann::json expected = work.RunForJson(probe);
  ASSERT_TRUE(expected["layers"][1]["output_essi"].is_number());
  for (const Arguments& layout : {Arguments{"--ranks", "2"},
                                  {"--expert-ranks", "2"},
                                  {"--ranks", "4", "--expert-ranks", "2"}}) {
    ExpectSameProbes(work.RunForJson(probe + layout), expected, 1e-5);
  }
}

TEST_F(ProbesOnRanks, LeaveTrainingAsItWas) {
  ASSERT_THAT(work.Train(On(2, 2) + Arguments{"out=plain"}), Exits(0));
  ASSERT_THAT(work.Train(On(2, 2) + Arguments{"callbacks=[{type: probes, every: 4}]"}), Exits(0));
  EXPECT_EQ(SavedTensors(work / "run"), SavedTensors(work / "plain"));
  EXPECT_TRUE(work.Metrics().at(3).contains("probes/1/leader_damage"));
  EXPECT_THAT(ReadFile(work / "run/report.html"), testing::HasSubstr("Gain by position"));
}

}  // namespace
}  // namespace starmoe
