#include "tools/cli/command_line.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/message.h"
#include "engine/base/terminal.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {
namespace {

// While it exists, all that commands and callbacks print passes through a result stream.
class GuardedStandardOutput {
 public:
  GuardedStandardOutput() : plain_(std::exchange(stdout, stream_.get())) { std::fflush(plain_); }
  ~GuardedStandardOutput() { stdout = plain_; }
  GuardedStandardOutput(const GuardedStandardOutput&) = delete;
  GuardedStandardOutput& operator=(const GuardedStandardOutput&) = delete;

 private:
  Stream stream_ = OpenResultStream(STDOUT_FILENO);
  std::FILE* plain_;
};

}  // namespace
}  // namespace starmoe::cli

int starmoe::RunCommandLine(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // `starmoe train ... | head` must not end the run.
  try {
    const cli::GuardedStandardOutput guarded;
    const int status = cli::ParseAndRun(argc, argv);
    if (std::fflush(stdout) != 0) FailOnFile("write", "standard output");
    return status;
  } catch (const Error& error) {
    WriteError(error.what());
    return error.exit_status();
  } catch (const std::bad_alloc&) {
    WriteError("out of memory");
    return cli::kBadInput;
  } catch (const std::exception& error) {
    WriteError(error.what());
    return 1;
  }
}
