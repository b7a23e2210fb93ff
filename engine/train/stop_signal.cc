#include "engine/train/stop_signal.h"

#include <array>
#include <atomic>
#include <csignal>

namespace starmoe {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};

std::atomic<int> last_signal = 0;
std::array<struct sigaction, kSignals.size()> previous_actions;

void Note(int number) {
  last_signal = number;
  if (number != SIGINT) return;
  struct sigaction next = previous_actions[0];
  if (next.sa_handler == SIG_IGN) next.sa_handler = SIG_DFL;
  sigaction(SIGINT, &next, nullptr);
}

}  // namespace

StopSignal::StopSignal() {
  last_signal = 0;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_actions[i]);
    if (kSignals[i] == SIGHUP && previous_actions[i].sa_handler == SIG_IGN) continue;
    struct sigaction action{};
    action.sa_handler = Note;
    action.sa_flags = SA_RESTART;
    sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignal::~StopSignal() {
  for (size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i], &previous_actions[i], nullptr);
}

int StopSignal::received() const { return last_signal; }

}  // namespace starmoe
