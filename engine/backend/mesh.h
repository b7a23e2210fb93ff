#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace starmoe {

// The ranks that take part in a collective, as seen from one of them.
enum class Peers {
  kAll,
  kExperts,   // Consecutive ranks that hold one whole set of experts between them.
  kReplicas,  // Ranks that hold the same experts.
};

inline constexpr std::array kEveryKindOfPeers = {Peers::kAll, Peers::kExperts, Peers::kReplicas};

// One rank's place in the data x expert grid. Every rank has its own part of the batch.
struct Mesh {
  int64_t rank = 0;
  int64_t ranks = 1;
  int64_t expert_ranks = 1;

  // Rank 0 prints messages and writes files for all.
  bool leads() const { return rank == 0; }

  int64_t Size(Peers peers) const { return Pick(peers, ranks, expert_ranks, ranks / expert_ranks); }

  // This rank's place among the peers.
  int64_t Index(Peers peers) const {
    return Pick(peers, rank, rank % expert_ranks, rank / expert_ranks);
  }

  // The index of the group of such peers that this rank is in.
  int64_t Color(Peers peers) const {
    return Pick(peers, 0, rank / expert_ranks, rank % expert_ranks);
  }

  // The rank of the peer at `index`.
  int64_t RankOf(Peers peers, int64_t index) const {
    return rank + (index - Index(peers)) * Pick(peers, 1, 1, expert_ranks);
  }

  // Returns kAll for peers that are every rank, so that a transport connects them only once.
  Peers Canonical(Peers peers) const { return Size(peers) == ranks ? Peers::kAll : peers; }

 private:
  static int64_t Pick(Peers peers, int64_t all, int64_t experts, int64_t replicas) {
    return std::array{all, experts, replicas}[static_cast<size_t>(peers)];
  }
};

}  // namespace starmoe
