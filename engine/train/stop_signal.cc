#include "engine/train/stop_signal.h"

#include <array>
#include <atomic>
#include <csignal>

namespace starmoe {
namespace {

constexpr std::array kSignals = {SIGTERM, SIGUSR1, SIGINT, SIGHUP};

std::atomic<int> last_signal = 0;
std::array<struct sigaction, kSignals.size()> previous_actions;

}  // namespace

StopSignal::StopSignal() {
  last_signal = 0;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_actions[i]);
    if (kSignals[i] == SIGHUP && previous_actions[i].sa_handler == SIG_IGN) continue;
    struct sigaction action{};
    action.sa_handler = [](int number) { last_signal = number; };
    action.sa_flags = SA_RESTART | (kSignals[i] == SIGINT ? SA_RESETHAND : 0);
    sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignal::~StopSignal() {
  for (size_t i = 0; i < kSignals.size(); ++i)
    sigaction(kSignals[i], &previous_actions[i], nullptr);
}

int StopSignal::received() const { return last_signal; }

}  // namespace starmoe
