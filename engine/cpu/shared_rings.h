#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "engine/backend/communicator.h"

namespace starmoe::cpu {

// Carries messages between the ranks of one machine, through a ring in shared memory for each pair.
// A socket needs a thread to serve it, for which busy ranks have no core to spare.
class SharedRings {
 public:
  // Every rank opens the same new name, and must wait for the others before its first exchange.
  // Returns null if the system has no room.
  static std::unique_ptr<SharedRings> TryOpen(const std::string& name, const Mesh& mesh);

  // Once all have opened it, this leaves nothing behind, however the ranks end.
  static void Unlink(const std::string& name);

  ~SharedRings();
  SharedRings(const SharedRings&) = delete;
  SharedRings& operator=(const SharedRings&) = delete;

  // Whether every rank has opened this very memory, which containers may keep them from doing.
  bool IsSharedByAll() const;

  // As Communicator::AllToAll. It waits for as long as the peers are alive.
  void Exchange(Peers peers, std::span<const Transfer> sends, std::span<const Transfer> receives);

 private:
  struct Doorbell;
  struct Ring;

  SharedRings(const Mesh& mesh, int file, std::span<std::byte> memory)
      : mesh_(mesh), file_(file), memory_(memory) {}

  static int64_t BytesFor(const Mesh& mesh);
  Doorbell& DoorbellOf(int64_t rank) const;
  Ring& RingOf(int64_t from, int64_t to) const;

  // Moves what the ring allows, takes it off the front of `rest`, and returns whether that was
  // anything.
  bool Move(int64_t peer, bool is_send, std::span<std::byte>& rest) const;

  bool IsGone(int64_t rank) const;
  bool AwaitBell() const;  // Returns false after a second of silence.

  Mesh mesh_;
  int file_;
  std::span<std::byte> memory_;
};

}  // namespace starmoe::cpu
