#include "engine/comm/launch.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

struct Variables {
  const char *rank, *ranks, *local_rank;
};

// torchrun and mpirun may themselves be started by srun.
constexpr std::array<Variables, 5> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
}};

bool IsSet(const char* name) { return std::getenv(name) != nullptr; }

int64_t Number(const char* name, int64_t least, int64_t most) {
  const char* text = std::getenv(name);
  int64_t value = 0;
  if (text == nullptr || !absl::SimpleAtoi(text, &value) || value < least || value > most) {
    Reject("the environment's {} must be from {} to {}, but is '{}'", name, least, most,
           text != nullptr ? text : "");
  }
  return value;
}

// A batch script, and the shell of salloc, see their job's count of tasks but are one process.
// Slurm gives them no step, or a reserved one that it prints as signed (-5) or as unsigned.
bool IsOutsideSlurmSteps() {
  constexpr int64_t kLastOrdinaryStep = 0xfffffff0;
  if (!IsSet("SLURM_JOB_ID")) return false;
  const char* text = std::getenv("SLURM_STEP_ID");
  int64_t step = 0;
  return text == nullptr || !absl::SimpleAtoi(text, &step) || step < 0 || step > kLastOrdinaryStep;
}

// Ctrl-C reaches the ranks by itself, and a second SIGINT would end them unsaved.
int PassedOn(int signal) { return signal == SIGINT ? SIGTERM : signal; }

// A host, such as Python with NumPy, may have threads that do not block these signals.
void ForwardToThisThread(const sigset_t& signals) {
  static pthread_t waiting;
  waiting = pthread_self();
  struct sigaction forward{};
  forward.sa_handler = [](int signal) { pthread_kill(waiting, signal); };
  forward.sa_flags = SA_RESTART;
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    if (sigismember(&signals, signal) == 1) sigaction(signal, &forward, nullptr);
  }
}

class Supervisor {
 public:
  void Add(pid_t process, int64_t rank) { running_[process] = rank; }

  // `signals` must be blocked.
  int Wait(const sigset_t& signals) {
    while (!running_.empty()) {
      const int signal = sigwaitinfo(&signals, nullptr);
      if (signal == SIGCHLD) {
        Reap();
      } else if (signal == SIGALRM) {
        SendToAll(SIGKILL);
      } else if (signal > 0) {
        SendToAll(PassedOn(signal));
        received_ = signal;
      }
    }
    alarm(0);
    if (failure_ != 0) return failure_;
    return stopped_ != 0 && received_ != 0 ? 128 + received_ : stopped_;
  }

 private:
  void Reap() {
    int how = 0;
    for (pid_t process = 0; (process = waitpid(-1, &how, WNOHANG)) > 0;) {
      const auto ended = running_.extract(process);
      if (!ended || failure_ != 0) continue;
      // Before training starts, a rank has nothing to save and lets such a signal end it.
      if (WIFSIGNALED(how) && received_ != 0 && WTERMSIG(how) == PassedOn(received_)) {
        failure_ = 128 + received_;
        SendToAll(SIGKILL);
        continue;
      }
      const int status = WIFEXITED(how) ? WEXITSTATUS(how) : EXIT_FAILURE;
      if (WIFSIGNALED(how)) {
        WriteError(fmt::format("rank {} was ended by signal {} ({})", ended.mapped(), WTERMSIG(how),
                               strsignal(WTERMSIG(how))));
      }
      (status > 128 ? stopped_ : failure_) |= status;
      // The delay lets the other ranks report what they saw.
      if (failure_ != 0) alarm(WIFSIGNALED(how) ? 5 : 2);
    }
  }

  void SendToAll(int signal) const {
    for (const auto& [process, rank] : running_) kill(process, signal);
  }

  std::map<pid_t, int64_t> running_;
  int received_ = 0;
  int failure_ = 0;  // The status of the first rank to fail.
  int stopped_ = 0;  // The common status of the ranks that saved and stopped on a signal.
};

}  // namespace

Launch Launch::FromEnvironment() {
  const auto applies = [is_script = IsOutsideSlurmSteps()](const char* name) {
    return IsSet(name) && !(is_script && std::string_view(name).starts_with("SLURM_"));
  };
  for (const auto& [rank, ranks, local_rank] : kLaunchers) {
    if (!applies(rank) || !applies(ranks)) continue;
    Launch launch{.ranks = Number(ranks, 1, kMostRanks)};
    launch.source = ranks;
    launch.rank = launch.local_rank = Number(rank, 0, launch.ranks - 1);
    for (const char* name : {"SLURM_LOCALID", local_rank}) {
      if (applies(name)) launch.local_rank = Number(name, 0, kMostRanks);
    }
    return launch;
  }
  return {};
}

OwnCommand& OwnCommand::Get() {
  static OwnCommand command = [] {
    const std::vector<std::string> words = absl::StrSplit(ReadFile("/proc/self/cmdline"), '\0');
    return OwnCommand{{std::filesystem::read_symlink("/proc/self/exe")},
                      {words.begin() + 1, words.end() - 1}};
  }();
  return command;
}

pid_t StartOwnProgram(std::vector<std::string> arguments, const std::function<void()>& prepare) {
  const std::vector<std::string>& program = OwnCommand::Get().program;
  arguments.insert(arguments.begin(), program.begin(), program.end());
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& s) { return s.data(); });
  const pid_t parent = getpid(), child = fork();
  if (child < 0) FailOnFile("start", program[0]);
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prepare();
  if (getppid() != parent) _exit(EXIT_FAILURE);
  execv(pointers[0], pointers.data());
  execv("/proc/self/exe", pointers.data());  // A new build has replaced the file.
  _exit(EXIT_FAILURE);
}

int RunLocalRanks(int64_t ranks, const std::vector<std::string>& arguments) {
  sigset_t signals, usual_mask;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGALRM, SIGTERM, SIGUSR1, SIGINT}) sigaddset(&signals, signal);
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // nohup ignores it.
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, no child could be waited for.
  pthread_sigmask(SIG_BLOCK, &signals, &usual_mask);
  setenv("WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  Supervisor supervisor;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    for (const char* name : {"RANK", "LOCAL_RANK"}) setenv(name, std::to_string(rank).c_str(), 1);
    supervisor.Add(
        StartOwnProgram(arguments, [&] { sigprocmask(SIG_SETMASK, &usual_mask, nullptr); }), rank);
  }
  ForwardToThisThread(signals);
  pthread_kill(pthread_self(), SIGCHLD);  // Another thread may have missed the end of a rank.
  return supervisor.Wait(signals);
}

}  // namespace starmoe
