#pragma once

#include <nlohmann/json.hpp>
#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/support/files.h"

namespace starmoe {

using Arguments = std::vector<std::string>;

inline Arguments operator+(Arguments a, const Arguments& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

struct Outcome {
  int status;  // The exit status, or a negative number if a signal ended the process.
  std::string out, err;
};

void PrintTo(const Outcome& outcome, std::ostream* stream);

// EXPECT_THAT(outcome, Exits(2, "part of standard error", "another part"))
template <typename... Parts>
auto Exits(int status, const Parts&... parts) {
  return testing::AllOf(testing::Field(&Outcome::status, status),
                        testing::Field(&Outcome::err, testing::HasSubstr(parts))...);
}

// A folder to run the built program in, as a user would. It starts with tiny.yaml, which trains on
// train.txt into run/ and passes the end of an epoch.
class Workspace : public ScratchFolder {
 public:
  Workspace();

  // `shell_setup` runs first, in the shell that then becomes the program.
  pid_t Start(const Arguments& arguments, const std::string& shell_setup = "") const;
  Outcome Wait(pid_t process) const;

  Outcome Run(const Arguments& arguments, const std::string& shell_setup = "") const {
    return Wait(Start(arguments, shell_setup));
  }

  // Adds --json, and expects success.
  nlohmann::json RunForJson(Arguments arguments, const std::string& shell_setup = "") const;

  Outcome Train(Arguments overrides = {}, const std::string& shell_setup = "") const;

  // A run's metrics.jsonl, without the timings.
  std::vector<nlohmann::json> Metrics(const std::string& run = "run") const;

  // Names in a run's checkpoints folder, sorted.
  std::vector<std::string> Checkpoints(const std::string& run = "run") const;

  int64_t LastSavedStep() const;  // 0 if there is none.

  // A hash of the weights and optimizer state in a run's last checkpoint.
  uint64_t FinalState(const std::string& run = "run") const;
};

Path ProgramPath();

// Under the sanitizers the program is slow.
#ifdef STARMOE_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

// Under `tools/test --long`, tests take their long forms.
bool IsLongRun();

// How often a fault test kills a run.
inline int KillCount() { return IsLongRun() && !kSanitized ? 100 : 8; }

}  // namespace starmoe
