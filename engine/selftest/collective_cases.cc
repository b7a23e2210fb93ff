#include "engine/selftest/collective_cases.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "engine/tensor/tensor.h"

namespace starmoe {
namespace {

// Element i of what a rank sends. These are exact in bf16, and their sums in fp32.
float Value(int64_t rank, int64_t i) { return static_cast<float>((rank * 37 + i * 11) % 251); }

class CollectiveTrial {
 public:
  CollectiveTrial(Device& device, Peers peers)
      : device_(device),
        peers_(peers),
        size_(device.mesh().Size(peers)),
        index_(device.mesh().Index(peers)) {}

  CaseResult AllReduce(int64_t count) const {
    const Tensor x = Of(index_, 0, count);
    device_.communicator().AllReduce(peers_, x.view());
    return Compare(x, [&](int64_t i) { return Total(i); });
  }

  CaseResult AllGather(int64_t each) const {
    const Tensor all = Tensor::Empty(device_, {size_ * each}, DType::kBF16);
    const Tensor own = all.Slice(index_ * each, {each});
    own.Assign(Of(index_, 0, each));
    device_.communicator().AllGather(peers_, own.view(), all.view());
    return Compare(all, [&](int64_t i) { return Value(RankOf(i / each), i % each); });
  }

  // Another collective runs while the reduction is under way, as in backward.
  CaseResult ReduceScatter(int64_t each) const {
    const Tensor x = Of(index_, 0, size_ * each);
    device_.communicator().StartReduceScatter(peers_, x.view());
    const CaseResult meanwhile = AllReduce(3);
    device_.communicator().FinishReductions();
    const CaseResult result = Compare(x.Slice(index_ * each, {each}),
                                      [&](int64_t i) { return Total(index_ * each + i); });
    return meanwhile.passed ? result : meanwhile;
  }

  // Each pair of ranks has from none to two transfers each way, of unlike sizes.
  CaseResult AllToAll(int64_t unit) const {
    std::vector<Tensor> sent, received;
    std::vector<Transfer> sends, receives;
    std::vector<int64_t> firsts;
    for (int64_t peer = 0; peer < size_; ++peer) {
      for (int64_t n = 1; peer != index_ && n <= (index_ + 2 * peer) % 3; ++n) {
        sends.push_back({peer, sent.emplace_back(Of(index_, peer + n, n * unit)).view()});
      }
      for (int64_t n = 1; peer != index_ && n <= (peer + 2 * index_) % 3; ++n) {
        receives.push_back(
            {peer, received.emplace_back(Tensor::Full(device_, {n * unit}, -1)).view()});
        firsts.push_back(index_ + n);
      }
    }
    device_.communicator().AllToAll(peers_, sends, receives);
    for (size_t r = 0; r < received.size(); ++r) {
      const auto expected = [&](int64_t i) {
        return Value(RankOf(receives[r].peer), firsts[r] + i);
      };
      if (CaseResult result = Compare(received[r], expected); !result.passed) return result;
    }
    device_.backend().Synchronize();
    return {true, 0};
  }

 private:
  // Values depend on the rank among all, so that a wrong set of peers shows.
  int64_t RankOf(int64_t peer) const {
    const Mesh& mesh = device_.mesh();
    return mesh.rank + (peer - index_) * (peers_ == Peers::kReplicas ? mesh.expert_ranks : 1);
  }

  // A kernel makes the tensor, which the collective has to wait for.
  Tensor Of(int64_t peer, int64_t first, int64_t count) const {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = Value(RankOf(peer), first + i);
    Tensor x = Tensor::Empty(device_, {count});
    x.Assign(Tensor::FromFloats(device_, {count}, values));
    return x;
  }

  float Total(int64_t i) const {
    float total = 0;
    for (int64_t peer = 0; peer < size_; ++peer) total += Value(RankOf(peer), i);
    return total;
  }

  static CaseResult Compare(const Tensor& x, const std::function<float(int64_t)>& expected) {
    const std::vector<float> actual = x.ToFloats();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (actual[i] == expected(i)) continue;
      return {false, HUGE_VAL, fmt::format("element {} is {}, not {}", i, actual[i], expected(i))};
    }
    return {true, 0};
  }

  Device& device_;
  Peers peers_;
  int64_t size_, index_;
};

}  // namespace

std::vector<CollectiveCase> CollectiveCases(const Mesh& mesh) {
  constexpr std::array kPeerNames = {"all", "experts", "replicas"};
  const std::array<std::pair<const char*, CaseResult (CollectiveTrial::*)(int64_t) const>, 4>
      collectives = {{{"AllReduce", &CollectiveTrial::AllReduce},
                      {"AllGather", &CollectiveTrial::AllGather},
                      {"ReduceScatter", &CollectiveTrial::ReduceScatter},
                      {"AllToAll", &CollectiveTrial::AllToAll}}};
  std::vector<CollectiveCase> cases;
  for (const Peers peers : kEveryKindOfPeers) {
    if (mesh.Size(peers) == 1 || mesh.Canonical(peers) != peers) continue;
    for (const auto& collective : collectives) {
      for (const int64_t count : {1, 150'001}) {
        cases.push_back({fmt::format("Collective_{}_{}_{}", collective.first,
                                     kPeerNames[static_cast<size_t>(peers)], count),
                         [=](Device& device) {
                           return (CollectiveTrial(device, peers).*collective.second)(count);
                         }});
      }
    }
  }
  return cases;
}

}  // namespace starmoe
