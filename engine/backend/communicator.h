#pragma once

// The seam between the device-independent code and a transport.
//
// Every rank makes the same calls in the same order. Views are contiguous and in the back end's
// memory, and calls are ordered with its kernels unless they say otherwise. A broken connection is
// an Error with the code kCancelled, or a LateError. No call has a time limit: that is the
// Watchdog's job.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "engine/backend/mesh.h"
#include "engine/backend/view.h"
#include "engine/base/file.h"

namespace starmoe {

// What another thread can see of a rank's work.
struct Activity {
  std::atomic<int64_t> progress = 0;            // Takes the same values on every rank.
  std::atomic<bool> timeout_suspended = false;  // A long wait is expected.
};

// Ranks that have found each other.
struct Rendezvous {
  Mesh mesh;
  int64_t local_ranks = 1;  // The ranks on this machine.
  Path folder;              // A new folder that every rank can see.
  std::shared_ptr<Activity> activity = std::make_shared<Activity>();

  bool one_machine() const { return local_ranks == mesh.ranks; }
};

struct Transfer {
  int64_t peer;  // An index among the peers, never this rank's own.
  View data;     // Must not be empty.
};

// Transports derive from this class, which itself moves nothing, as suits one rank and a dry run.
class Communicator {
 public:
  explicit Communicator(const Rendezvous& ranks = {})
      : mesh_(ranks.mesh), activity_(ranks.activity) {}
  virtual ~Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  const Mesh& mesh() const { return mesh_; }

  // Replaces the fp32 x by the peers' sum, with the same bits on each.
  void AllReduce(Peers peers, View x);

  // Lays the peers' `own` end to end in x. `own` is already in its place there, or, if there are
  // other peers, may lie outside x.
  void AllGather(Peers peers, View own, View x);

  // AllGather in place, which may run beside later kernels. Unless the result is empty, it must be
  // called before any of them uses x.
  [[nodiscard]] std::function<void()> StartAllGather(Peers peers, View x);

  // AllGather among all ranks for a few bytes of host memory, without waiting for the kernels.
  // Returns false, having done nothing, if the transport has no such way for this size.
  bool TryGatherOnHost(std::span<const std::byte> own, std::span<std::byte> all);

  // Transfers between two ranks pair up in the order given.
  void AllToAll(Peers peers, std::span<const Transfer> sends, std::span<const Transfer> receives);

  // Replaces this rank's part of the fp32 x by the peers' sum of it. This runs beside later
  // kernels, which must leave x alone until FinishReductions.
  void StartReduceScatter(Peers peers, View x);
  virtual void FinishReductions() {}

  // Describes a failure of work that was queued earlier, or is empty. Any thread may ask.
  virtual std::string LateError() const { return ""; }

  // Long work without a collective calls this, so that it is not taken for a hang.
  void NoteProgress() { ++activity_->progress; }

  // While the timeout is suspended, a rank waits for as long as the others are alive.
  void SuspendTimeout(bool suspended);

  // The payload sent so far, with collectives counted as a ring would send them.
  int64_t sent_bytes() const { return sent_bytes_; }

 protected:
  // This rank's part of x, or another's.
  View PartOf(Peers peers, View x, int64_t index) const;
  View OwnPart(Peers peers, View x) const { return PartOf(peers, x, mesh_.Index(peers)); }

 private:
  // These get canonical peers, of which there are at least two, and x as one row that is not empty.
  virtual void DoAllReduce(Peers, View) {}
  virtual void DoAllGather(Peers, View /*own*/, View) {}
  virtual std::function<void()> DoStartAllGather(Peers peers, View x) {
    DoAllGather(peers, OwnPart(peers, x), x);
    return nullptr;
  }
  virtual bool DoGatherOnHost(std::span<const std::byte>, std::span<std::byte>) { return false; }
  virtual void DoAllToAll(Peers, std::span<const Transfer>, std::span<const Transfer>) {}
  virtual void DoStartReduceScatter(Peers, View) {}

  // Counts the call, and returns whether there is anything to do.
  bool Begin(Peers peers, View x, int64_t rounds);

  Mesh mesh_;
  std::shared_ptr<Activity> activity_;
  int64_t sent_bytes_ = 0;
};

}  // namespace starmoe
