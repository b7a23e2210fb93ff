#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/error.h"
#include "engine/comm/rendezvous.h"

namespace starmoe {

// Ends this process, naming the rank at fault, when any rank dies, hangs or fails.
//
// It works through files and on a thread of its own, so it needs nothing of the transport, and is
// not stuck when the device is. Each rank writes a pulse, and reads only the next rank's. The first
// to notice trouble reads them all and leaves a verdict, on which the rest exit.
class Watchdog {
 public:
  Watchdog(Rendezvous ranks, Seconds timeout);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Makes the watchdog also poll the transport, which must outlive it.
  void Follow(const Communicator& communicator) { communicator_ = &communicator; }

  // Tells the other ranks that this one has come to a numbered place in the work. It costs nothing.
  void ArriveAt(int64_t place) { place_ = place; }

  // Waits up to ten seconds for all ranks to be there. It needs no collective, so a rank that has
  // failed can use it to learn whether the others are stuck in one.
  bool AllArriveAt(int64_t place) const;

  // Reports this rank's error and exits without unwinding, which could wait for the others forever.
  [[noreturn]] void Abandon(const Error& error) const;

 private:
  struct Pulse {
    int64_t beat = 0;
    int64_t progress = 0;
    int64_t place = 0;
  };

  void Beat();
  void Watch();

  // Sleeps for a tick. Returns false once the watchdog is being destroyed.
  bool Pause();

  Path PulseFile(int64_t rank) const;
  Pulse ReadPulse(int64_t rank) const;

  // Describes an error of the transport or the next rank's exit; empty if there is neither.
  std::string Symptom() const;

  // Names the ranks that are silent, or else, if work has stalled, those that are behind.
  std::string FindCulprits(const std::string& otherwise, bool stalled) const;

  void ExitOnVerdict() const;
  [[noreturn]] void Conclude(int status, const std::string& message) const;

  Rendezvous ranks_;
  Seconds timeout_;
  OutputFile pulse_;  // Locked while this rank lives.
  std::atomic<const Communicator*> communicator_ = nullptr;
  std::atomic<int64_t> place_ = 0;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
  std::thread heart_, watcher_;
};

}  // namespace starmoe
