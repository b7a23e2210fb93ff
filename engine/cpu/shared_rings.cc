#include "engine/cpu/shared_rings.h"

#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "engine/base/error.h"

namespace starmoe::cpu {
namespace {

// All rings together fit a container's usual 64 MiB twice.
int64_t RingBytes(const Mesh& mesh) {
  const auto share = static_cast<uint64_t>((int64_t{32} << 20) / (mesh.ranks * mesh.ranks));
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(share)), 4 << 10, 1 << 20);
}

// A rank holds a lock on its byte of the file, which ends with its process.
struct flock LockOf(int64_t rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

}  // namespace

// A rank rings a peer's bell whenever it has filled or drained a ring between them.
struct alignas(64) SharedRings::Doorbell {
  sem_t semaphore;
  std::atomic<bool> is_installed;
};

// The counts of bytes so far, each on a line of its own. The bytes themselves follow.
struct SharedRings::Ring {
  alignas(64) std::atomic<int64_t> written;
  alignas(64) std::atomic<int64_t> read;
};

int64_t SharedRings::BytesFor(const Mesh& mesh) {
  return mesh.ranks *
         (int64_t{sizeof(Doorbell)} + mesh.ranks * (int64_t{sizeof(Ring)} + RingBytes(mesh)));
}

std::unique_ptr<SharedRings> SharedRings::TryOpen(const std::string& name, const Mesh& mesh) {
  const int file = shm_open(name.c_str(), O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
  if (file < 0) return nullptr;
  const int64_t bytes = BytesFor(mesh);
  void* data = posix_fallocate(file, 0, bytes) == 0
                   ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                   : MAP_FAILED;
  if (data == MAP_FAILED) {
    close(file);
    return nullptr;
  }
  std::unique_ptr<SharedRings> rings(
      new SharedRings(mesh, file, {static_cast<std::byte*>(data), static_cast<size_t>(bytes)}));
  Doorbell& own = rings->DoorbellOf(mesh.rank);
  struct flock lock = LockOf(mesh.rank);
  own.is_installed =
      sem_init(&own.semaphore, /*pshared=*/1, 0) == 0 && fcntl(file, F_OFD_SETLK, &lock) == 0;
  return rings;
}

void SharedRings::Unlink(const std::string& name) { shm_unlink(name.c_str()); }

SharedRings::~SharedRings() {
  munmap(memory_.data(), memory_.size());
  close(file_);
}

bool SharedRings::IsGone(int64_t rank) const {
  struct flock lock = LockOf(rank);
  return fcntl(file_, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

bool SharedRings::AwaitBell() const {
  // Falling asleep takes longer than a peer needs for its next part.
  constexpr int kTries = 20'000;
  sem_t* bell = &DoorbellOf(mesh_.rank).semaphore;
  for (int i = 0; i < kTries; ++i) {
    if (sem_trywait(bell) == 0) return true;
  }
  timespec deadline{};
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  ++deadline.tv_sec;
  return sem_clockwait(bell, CLOCK_MONOTONIC, &deadline) == 0;
}

bool SharedRings::IsSharedByAll() const {
  for (int64_t rank = 0; rank < mesh_.ranks; ++rank) {
    if (!DoorbellOf(rank).is_installed) return false;
  }
  return true;
}

SharedRings::Doorbell& SharedRings::DoorbellOf(int64_t rank) const {
  return reinterpret_cast<Doorbell*>(memory_.data())[rank];
}

SharedRings::Ring& SharedRings::RingOf(int64_t from, int64_t to) const {
  const size_t offset = mesh_.ranks * sizeof(Doorbell) +
                        (from * mesh_.ranks + to) * (sizeof(Ring) + RingBytes(mesh_));
  return *reinterpret_cast<Ring*>(&memory_[offset]);
}

bool SharedRings::Move(int64_t peer, bool is_send, std::span<std::byte>& rest) const {
  const int64_t size = RingBytes(mesh_);
  Ring& ring = is_send ? RingOf(mesh_.rank, peer) : RingOf(peer, mesh_.rank);
  std::atomic<int64_t>& own = is_send ? ring.written : ring.read;
  const int64_t filled = ring.written - ring.read, at = own % size;
  // A quarter at a time lets both ends work at once.
  const int64_t count =
      std::min({is_send ? size - filled : filled, size - at, size / 4, std::ssize(rest)});
  if (count == 0) return false;
  std::byte* slot = reinterpret_cast<std::byte*>(&ring + 1) + at;
  std::memcpy(is_send ? slot : rest.data(), is_send ? rest.data() : slot, count);
  own += count;
  rest = rest.subspan(count);
  sem_post(&DoorbellOf(peer).semaphore);
  return true;
}

void SharedRings::Exchange(Peers peers, std::span<const Transfer> sends,
                           std::span<const Transfer> receives) {
  // For each peer and direction, what is left to move. The next message is last.
  std::map<std::pair<int64_t, bool>, std::vector<std::span<std::byte>>> queues;
  for (const bool is_send : {true, false}) {
    const std::span<const Transfer> transfers = is_send ? sends : receives;
    for (auto transfer = transfers.rbegin(); transfer != transfers.rend(); ++transfer) {
      const View x = transfer->data;
      queues[{mesh_.RankOf(peers, transfer->peer), is_send}].emplace_back(
          x.Row<std::byte>(), x.size() * SizeOf(x.dtype));
    }
  }
  sem_t* bell = &DoorbellOf(mesh_.rank).semaphore;
  for (bool is_quiet = false; !queues.empty();) {
    while (sem_trywait(bell) == 0) continue;  // Whatever has rung so far will be seen below.
    bool moved = false;
    for (auto& [key, queue] : queues) {
      const bool is_gone =
          is_quiet && IsGone(key.first);  // Asked first, as it may leave a last message.
      const bool has_moved = Move(key.first, key.second, queue.back());
      if (is_gone && !has_moved) Fail(ErrorCode::kCancelled, "rank {} has left", key.first);
      moved |= has_moved;
      if (queue.back().empty()) queue.pop_back();
    }
    std::erase_if(queues, [](const auto& entry) { return entry.second.empty(); });
    is_quiet = !moved && !AwaitBell();
  }
}

}  // namespace starmoe::cpu
