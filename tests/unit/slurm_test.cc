#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>

#include "engine/comm/launch.h"

namespace starmoe {
namespace {

// "RANK/RANKS LOCAL_RANK" under these variables, in a job of four tasks.
std::string PlaceInSlurmJob(const std::string& variables) {
  const std::map<std::string, std::string> all =
      absl::StrSplit("SLURM_JOB_ID 7 SLURM_NTASKS 4 " + variables, ' ');
  for (const auto& [name, value] : all) setenv(name.c_str(), value.c_str(), 1);
  const Launch launch = Launch::FromEnvironment();
  for (const auto& [name, value] : all) unsetenv(name.c_str());
  return std::to_string(launch.rank) + "/" + std::to_string(launch.ranks) + " " +
         std::to_string(launch.local_rank);
}

TEST(Slurm, ABatchScriptOrAnInteractiveShellIsOneProcess) {
  for (const std::string step : {"", " SLURM_STEP_ID -5", " SLURM_STEP_ID 4294967291",
                                 " SLURM_STEP_ID -6", " SLURM_STEP_ID 4294967290"}) {
    const std::string script = "SLURM_PROCID 0 SLURM_LOCALID 0" + step;
    EXPECT_EQ(PlaceInSlurmJob(script), "0/1 0") << step;
    // A job inherits this from a step that submits it.
    EXPECT_EQ(PlaceInSlurmJob(script + " SLURM_STEP_NUM_TASKS 2"), "0/1 0") << step;
    // Ranks that the script starts itself must not all take its GPU.
    EXPECT_EQ(PlaceInSlurmJob(script + " RANK 1 WORLD_SIZE 2"), "1/2 1") << step;
  }
}

TEST(Slurm, EachTaskOfAStepIsARank) {
  EXPECT_EQ(PlaceInSlurmJob("SLURM_STEP_ID 0 SLURM_PROCID 3 SLURM_LOCALID 1"), "3/4 1");
  EXPECT_EQ(PlaceInSlurmJob("SLURM_STEP_ID 9 SLURM_STEP_NUM_TASKS 2 SLURM_PROCID 1"), "1/2 1");
}

}  // namespace
}  // namespace starmoe
