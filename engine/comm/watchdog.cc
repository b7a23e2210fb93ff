#include "engine/comm/watchdog.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "engine/base/message.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Seconds kTick(0.25);
constexpr int kTicksOfSilence = 8;
constexpr const char* kVerdict = "verdict";

// Measures how long a value has stayed the same.
class Stillness {
 public:
  Seconds Of(int64_t value) {
    if (std::exchange(value_, value) != value) since_ = Clock::now();
    return Clock::now() - since_;
  }

 private:
  int64_t value_ = 0;
  Clock::time_point since_ = Clock::now();
};

// The ranks' folder has the verdict, so only the last rank to leave may remove it.
void LeaveFolder(const Rendezvous& ranks) {
  const auto mark = [&](int64_t rank) { return ranks.folder / fmt::format("left-{}", rank); };
  std::ofstream(mark(ranks.mesh.rank)).close();
  std::error_code ignored;
  for (int64_t rank = 0; rank < ranks.mesh.ranks; ++rank) {
    if (!std::filesystem::exists(mark(rank), ignored)) return;
  }
  std::filesystem::remove_all(std::filesystem::canonical(ranks.folder, ignored).parent_path(),
                              ignored);
}

// Either thread may come here; the second waits for the first.
[[noreturn]] void Exit(const Rendezvous& ranks, int status, const std::string& message) {
  static std::mutex one_at_a_time;
  one_at_a_time.lock();
  // Standard error may be the very thing that is stuck.
  std::thread([status] {
    std::this_thread::sleep_for(Seconds(1));
    std::_Exit(status);
  }).detach();
  WriteError(message);
  LeaveFolder(ranks);
  std::_Exit(status);
}

}  // namespace

Watchdog::Watchdog(Rendezvous ranks, Seconds timeout)
    : ranks_(std::move(ranks)), timeout_(timeout), pulse_(PulseFile(ranks_.mesh.rank)) {
  pulse_.TryLock();
  pulse_.Write("0 0");
  heart_ = std::thread(&Watchdog::Beat, this);
  watcher_ = std::thread(&Watchdog::Watch, this);
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    done_ = true;
  }
  wake_.notify_all();
  heart_.join();
  watcher_.join();
}

bool Watchdog::AllArriveAt(int64_t place) const {
  const auto deadline = Clock::now() + std::min(timeout_ / 2, Seconds(10));
  for (int64_t rank = 0; rank < ranks_.mesh.ranks; ++rank) {
    while (ReadPulse(rank).place != place) {
      if (Clock::now() > deadline) return false;
      std::this_thread::sleep_for(kTick / 4);
    }
  }
  return true;
}

void Watchdog::Abandon(const Error& error) const {
  const std::string own = fmt::format("rank {}: {}", ranks_.mesh.rank, error.what());
  if (error.code() != ErrorCode::kCancelled) Conclude(error.exit_status(), own);
  Conclude(EXIT_FAILURE, FindCulprits(own, /*stalled=*/false));
}

// The pulse is written in place and at a fixed width, so that it needs no new room on a full disk,
// and a reader on NFS sees it on opening the file.
void Watchdog::Beat() {
  for (int64_t beat = 1; Pause(); ++beat) {
    std::fstream(PulseFile(ranks_.mesh.rank))
        << fmt::format("{:19} {:19} {:19}", beat, ranks_.activity->progress.load(), place_.load());
  }
}

void Watchdog::Watch() {
  const Activity& activity = *ranks_.activity;
  Stillness next_rank, own_work;
  while (Pause()) {
    ExitOnVerdict();
    if (const std::string error = Symptom(); !error.empty()) {
      const std::string message =
          FindCulprits(fmt::format("rank {}: {}", ranks_.mesh.rank, error), /*stalled=*/false);
      if (Pause()) Conclude(EXIT_FAILURE, message);  // Otherwise the others have merely finished.
      return;
    }
    const Seconds silent = next_rank.Of(ReadPulse((ranks_.mesh.rank + 1) % ranks_.mesh.ranks).beat);
    // Read before the progress, which moves on before a suspension ends.
    const bool suspended = activity.timeout_suspended;
    const bool stalled = own_work.Of(activity.progress) > timeout_ && !suspended;
    if (!stalled && silent <= timeout_) continue;
    Conclude(EXIT_FAILURE,
             fmt::format("{}; there was no progress for {:g} s (parallel.timeout_seconds)",
                         FindCulprits("every rank is at the same point, so a device, the disk or "
                                      "the network may be stuck",
                                      /*stalled=*/true),
                         timeout_.count()));
  }
}

// Gloo can miss a death that interrupts a send, but a lock ends with its process. Testing our own
// lock shows whether locks work: some file systems have none, or none across machines.
std::string Watchdog::Symptom() const {
  const auto is_locked = [&](int64_t rank) {
    return !OutputFile(PulseFile(rank), OutputFile::Mode::kAppend).TryLock();
  };
  const int64_t next = (ranks_.mesh.rank + 1) % ranks_.mesh.ranks;
  try {
    if (ranks_.one_machine() && ReadPulse(next).beat > 0 && !is_locked(next) &&
        is_locked(ranks_.mesh.rank)) {
      return fmt::format("rank {} has left", next);
    }
  } catch (const Error&) {
    return "";  // Rank 0 has finished, and is removing the folder.
  }
  const Communicator* transport = communicator_;
  return transport != nullptr ? transport->LateError() : "";
}

bool Watchdog::Pause() {
  std::unique_lock lock(mutex_);
  return !wake_.wait_for(lock, kTick, [&] { return done_; });
}

Path Watchdog::PulseFile(int64_t rank) const {
  return ranks_.folder / fmt::format("pulse-{}", rank);
}

Watchdog::Pulse Watchdog::ReadPulse(int64_t rank) const {
  Pulse pulse;
  std::ifstream(PulseFile(rank)) >> pulse.beat >> pulse.progress >> pulse.place;
  return pulse;
}

std::string Watchdog::FindCulprits(const std::string& otherwise, bool stalled) const {
  const auto read_all = [&] {
    std::vector<Pulse> pulses(ranks_.mesh.ranks);
    for (int64_t rank = 0; rank < ranks_.mesh.ranks; ++rank) pulses[rank] = ReadPulse(rank);
    return pulses;
  };
  const std::vector<Pulse> before = read_all();
  for (int tick = 0; tick < kTicksOfSilence; ++tick) {
    std::this_thread::sleep_for(kTick);
    ExitOnVerdict();
  }
  const std::vector<Pulse> after = read_all();
  const int64_t least = std::ranges::min(after, {}, &Pulse::progress).progress;
  std::vector<int64_t> silent, behind;
  for (int64_t rank = 0; rank < ranks_.mesh.ranks; ++rank) {
    if (after[rank].beat == before[rank].beat) silent.push_back(rank);
    if (after[rank].progress == least) behind.push_back(rank);
  }
  if (!silent.empty()) return NameRanks(silent) + " died or froze";
  return stalled && behind.size() < after.size() ? NameRanks(behind) + " hung" : otherwise;
}

void Watchdog::ExitOnVerdict() const {
  std::ifstream file(ranks_.folder / kVerdict);
  int status = 0;
  std::string message;
  if (file >> status >> std::ws && std::getline(file, message, '\0')) Exit(ranks_, status, message);
}

void Watchdog::Conclude(int status, const std::string& message) const {
  ExitOnVerdict();
  // If this fails too, the others find out by the silence.
  const Path draft = ranks_.folder / fmt::format("{}-{}", kVerdict, ranks_.mesh.rank);
  std::ofstream(draft) << status << ' ' << message;
  std::error_code ignored;
  std::filesystem::rename(draft, ranks_.folder / kVerdict, ignored);
  Exit(ranks_, status, message);
}

}  // namespace starmoe
