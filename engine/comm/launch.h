#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace starmoe {

inline constexpr int64_t kMostRanks = 1 << 16;

// What a launcher tells a process.
struct Launch {
  int64_t rank = 0;
  int64_t ranks = 1;
  int64_t local_rank = 0;
  std::string source;  // The variable that gave `ranks`; empty without a launcher.

  // Reads the variables of torchrun, Open MPI, MPICH or srun, whichever is innermost.
  static Launch FromEnvironment();
};

// How this process was started. An interpreter that hosts the program sets it, since its own
// command line is another.
struct OwnCommand {
  std::vector<std::string> program;  // The executable, and any words that precede the arguments.
  std::vector<std::string> arguments;

  static OwnCommand& Get();
};

// Starts this program again, in a process that does not outlive this one. `prepare` runs in that
// process first, and may only make system calls.
pid_t StartOwnProgram(std::vector<std::string> arguments, const std::function<void()>& prepare);

// Runs this program again as that many ranks, passes signals on to them, and returns the exit
// status of the job. No rank outlives this process, and if one fails the rest soon end.
int RunLocalRanks(int64_t ranks, const std::vector<std::string>& arguments);

}  // namespace starmoe
