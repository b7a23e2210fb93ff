#include "tools/cli/side_by_side.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "engine/base/file.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"
#include "engine/comm/launch.h"
#include "engine/train/stop_signal.h"
#include "tools/cli/ranks.h"

namespace starmoe::cli {
namespace {

// One cell's process. Its lines become our messages, under the cell's number.
class CellProcess {
 public:
  CellProcess(int64_t cell, int64_t slot, uint64_t fingerprint) : cell_(cell) {
    std::vector<std::string> arguments = OwnArguments();
    arguments.insert(arguments.begin() + 1,
                     {fmt::format("--cell={}", cell), fmt::format("--slot={}", slot),
                      fmt::format("--fingerprint={}", fingerprint)});
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) FailOnFile("open", "a pipe");
    process_ = StartOwnProgram(arguments, [&] {
      dup2(ends[1], STDOUT_FILENO);
      dup2(ends[1], STDERR_FILENO);
    });
    close(ends[1]);
    output_ = ends[0];
  }

  int output() const { return output_; }
  void Stop() const { kill(process_, SIGTERM); }

  // Passes on what the process has written. Returns its exit status once it has ended.
  std::optional<int> Relay() {
    std::array<char, 4096> block{};
    const ssize_t count = read(output_, block.data(), block.size());
    if (count <= 0) return Reap();
    unfinished_.append(block.data(), count);
    for (size_t end = 0; (end = unfinished_.find('\n')) != std::string::npos;) {
      Inform("[{}] {}", cell_, std::string_view(unfinished_).substr(0, end));
      unfinished_.erase(0, end + 1);
    }
    return {};
  }

 private:
  int Reap() const {
    close(output_);
    int how = 0;
    waitpid(process_, &how, 0);
    if (WIFEXITED(how)) return WEXITSTATUS(how);
    Inform("[{}] was ended by signal {}", cell_, WTERMSIG(how));
    return EXIT_FAILURE;
  }

  int64_t cell_;
  pid_t process_;
  int output_;
  std::string unfinished_;
};

}  // namespace

int RunCellsSideBySide(int64_t cells, int64_t jobs, uint64_t fingerprint) {
  constexpr int kPollMilliseconds = 100;
  setenv("OMP_NUM_THREADS", std::to_string(std::max<int64_t>(1, ThreadCount() / jobs)).c_str(), 1);
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, no child could be waited for.
  const StopSignal stop;
  std::vector<std::optional<CellProcess>> slots(jobs);
  int failure = 0;
  bool diverged = false;
  const auto fail = [&](int status) {
    if (failure != 0) return;
    failure = status;
    for (const auto& process : slots) {
      if (process) process->Stop();
    }
  };
  for (int64_t next = 0;;) {
    std::vector<pollfd> outputs;
    for (int64_t slot = 0; auto& process : slots) {
      if (!process && failure == 0 && next < cells) process.emplace(next++, slot, fingerprint);
      outputs.push_back({process ? process->output() : -1, POLLIN});
      ++slot;
    }
    if (std::ranges::count(slots, true, &std::optional<CellProcess>::has_value) == 0) break;
    poll(outputs.data(), outputs.size(), kPollMilliseconds);
    if (stop.received() != 0) fail(128 + stop.received());
    for (size_t slot = 0; auto& process : slots) {
      if (outputs[slot++].revents == 0 || !process) continue;
      const std::optional<int> status = process->Relay();
      if (!status) continue;
      process.reset();
      diverged |= status == kCellDiverged;
      if (status != 0 && status != kCellDiverged) fail(*status);
    }
  }
  return failure != 0 ? failure : diverged ? kCellDiverged : 0;
}

}  // namespace starmoe::cli
