#include "engine/cpu/gloo.h"

#include "engine/base/error.h"

#ifndef STARMOE_HAS_GLOO

std::unique_ptr<starmoe::Communicator> starmoe::cpu::NewGlooCommunicator(const Rendezvous&) {
  Reject("several ranks on CPUs need Gloo; install libgloo-dev and build again");
}

#else

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/rendezvous/prefix_store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/types.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <future>
#include <map>
#include <random>
#include <vector>

#include "engine/cpu/host_address.h"
#include "engine/cpu/shared_rings.h"
#include "engine/cpu/tile_copy.h"

namespace starmoe::cpu {
namespace {

// Messages pair up by slot, so each thread has its own. Gloo's own prefixes are lower.
constexpr uint8_t kAllToAllSlots = 0x40;
constexpr uint8_t kReductionSlots = 0x41;

// Floats that a reduction receives at a time: few enough to be added while still in the cache.
constexpr int64_t kReductionChunk = 1 << 17;

template <typename Call>
void Guarded(const Call& call) {
  try {
    call();
  } catch (const gloo::IoException& error) {
    Fail(ErrorCode::kCancelled, "Gloo: {}", error.what());
  }
}

std::shared_ptr<gloo::transport::Device> NewTcpDevice(bool one_machine) {
  gloo::transport::tcp::attr where;
  if (one_machine) {
    where.hostname = "127.0.0.1";
  } else if (const std::string name = NamedInterface(); !name.empty()) {
    where.iface = name;
  } else {
    where.hostname = OutwardAddress();
  }
  try {
    return gloo::transport::tcp::CreateDevice(where);
  } catch (const gloo::EnforceNotMet& error) {
    Reject("cannot listen on {}{}: {}", where.hostname, where.iface, error.what());
  }
}

// Current Gloo takes its stores as shared pointers, and Debian 12's takes references.
template <typename Store>
auto& StoreArgument(const std::shared_ptr<Store>& store) {
#ifdef GLOO_SHARED_STORE
  return store;
#else
  return *store;
#endif
}

void SendAndReceive(gloo::Context& context, uint8_t slots, std::span<const Transfer> sends,
                    std::span<const Transfer> receives) {
  using Buffer = std::unique_ptr<gloo::transport::UnboundBuffer>;
  const auto post = [&](std::span<const Transfer> transfers, const auto& start) {
    std::vector<Buffer> buffers;
    std::vector<uint32_t> posted(context.size);
    for (const auto& [peer, data] : transfers) {
      buffers.push_back(context.createUnboundBuffer(data.data, data.size() * SizeOf(data.dtype)));
      start(*buffers.back(), static_cast<int>(peer), gloo::Slot::build(slots, posted[peer]++));
    }
    return buffers;
  };
  const auto incoming = post(receives, [](auto& to, int peer, auto slot) { to.recv(peer, slot); });
  const auto outgoing = post(sends, [](auto& from, int peer, auto slot) { from.send(peer, slot); });
  for (const Buffer& buffer : incoming) buffer->waitRecv();
  for (const Buffer& buffer : outgoing) buffer->waitSend();
}

class GlooCommunicator final : public Communicator {
 public:
  explicit GlooCommunicator(const Rendezvous& ranks) : Communicator(ranks) {
    std::shared_ptr<gloo::transport::Device> device = NewTcpDevice(ranks.one_machine());
    const auto files = std::make_shared<gloo::rendezvous::FileStore>(ranks.folder);
    for (const Peers peers : kEveryKindOfPeers) {
      if (mesh().Size(peers) == 1 || mesh().Canonical(peers) != peers) continue;
      const auto context =
          std::make_shared<gloo::rendezvous::Context>(mesh().Index(peers), mesh().Size(peers));
      context->setTimeout(std::chrono::days(20));
      const auto store = std::make_shared<gloo::rendezvous::PrefixStore>(
          fmt::format("{}-{}", static_cast<int>(peers), mesh().Color(peers)), StoreArgument(files));
      Guarded([&] { context->connectFullMesh(StoreArgument(store), device); });
      contexts_[peers] = context;
    }
    // A rank that left at once would fail another that is still connecting.
    float nothing = 0;
    if (mesh().ranks > 1) DoAllReduce(Peers::kAll, View::Of(&nothing, DType::kF32, 1, 1));
    if (mesh().ranks > 1 && ranks.one_machine()) rings_ = AgreeOnRings();
  }

  void FinishReductions() override {
    for (const auto& [peers, x] : std::exchange(deferred_, {})) ReduceScatter(peers, x);
    if (reductions_.valid()) reductions_.get();
  }

 private:
  // Returns null on every rank unless all share the memory.
  std::unique_ptr<SharedRings> AgreeOnRings() {
    const auto sum = [&](auto own) {
      auto value = static_cast<float>(own);
      DoAllReduce(Peers::kAll, View::Of(&value, DType::kF32, 1, 1));
      return static_cast<int64_t>(value);
    };
    std::string name = "/starmoe";
    for (int i = 0; i < 3; ++i)
      name += fmt::format("-{:x}", sum(mesh().leads() ? std::random_device()() >> 8 : 0));
    std::unique_ptr<SharedRings> rings = SharedRings::TryOpen(name, mesh());
    sum(0);  // Every rank has now tried.
    SharedRings::Unlink(name);
    return sum(rings && rings->IsSharedByAll()) == mesh().ranks ? std::move(rings) : nullptr;
  }

  void Exchange(Peers peers, uint8_t slots, std::span<const Transfer> sends,
                std::span<const Transfer> receives) {
    if (rings_) return rings_->Exchange(peers, sends, receives);
    Guarded([&] { SendAndReceive(*contexts_.at(peers), slots, sends, receives); });
  }

  // Every rank adds the same terms in the same order.
  void AllReduceByGathering(Peers peers, View x) {
    const int64_t size = mesh().Size(peers), each = kReductionChunk / size;
    for (int64_t first = 0; first < x.cols; first += each) {
      const View part = x.Columns(first, std::min(each, x.cols - first));
      const View all = View::Of(arrived_.data(), DType::kF32, 1, size * part.cols);
      DoAllGather(peers, part, all);
      for (int64_t i = 0; i < size; ++i)
        CopyTile(PartOf(peers, all, i), part, i == 0 ? Write::kReplace : Write::kAdd);
    }
  }

  void DoAllReduce(Peers peers, View x) override {
    if (rings_) return AllReduceByGathering(peers, x);
    gloo::AllreduceOptions options(contexts_.at(peers));
    options.setOutput(x.Row<float>(), x.size());
    options.setReduceFunction(
        static_cast<void (*)(void*, const void*, const void*, size_t)>(gloo::sum<float>));
    Guarded([&] { gloo::allreduce(options); });
  }

  void DoAllGather(Peers peers, View own, View x) override {
    if (rings_) {
      std::vector<Transfer> sends, receives;
      for (int64_t peer = 0; peer < mesh().Size(peers); ++peer) {
        if (peer == mesh().Index(peers)) continue;
        sends.push_back({peer, own});
        receives.push_back({peer, PartOf(peers, x, peer)});
      }
      std::memmove(OwnPart(peers, x).data, own.data, own.size() * SizeOf(own.dtype));
      return rings_->Exchange(peers, sends, receives);
    }
    gloo::AllgatherOptions options(contexts_.at(peers));
    if (own.data != OwnPart(peers, x).data) {
      options.setInput(own.Row<uint8_t>(), own.size() * SizeOf(own.dtype));
    }
    options.setOutput(x.Row<uint8_t>(), x.size() * SizeOf(x.dtype));
    Guarded([&] { gloo::allgather(options); });
  }

  void DoAllToAll(Peers peers, std::span<const Transfer> sends,
                  std::span<const Transfer> receives) override {
    Exchange(peers, kAllToAllSlots, sends, receives);
  }

  // Over a network each reduction waits for the one before, and passes on its failure. In shared
  // memory there is no latency to hide, so all are left to the end, where the ranks wait for each
  // other once.
  void DoStartReduceScatter(Peers peers, View x) override {
    if (rings_) return deferred_.push_back({peers, x});
    reductions_ = std::async(std::launch::async,
                             [this, peers, x, earlier = std::move(reductions_)]() mutable {
                               if (earlier.valid()) earlier.get();
                               ReduceScatter(peers, x);
                             });
  }

  // Gloo has this collective only for buffers that are registered beforehand. The order of the
  // additions is fixed, so a run repeats bit for bit.
  void ReduceScatter(Peers peers, View x) {
    const int64_t size = mesh().Size(peers), index = mesh().Index(peers);
    const View own = OwnPart(peers, x);
    for (int64_t first = 0; first < own.cols; first += kReductionChunk) {
      const int64_t count = std::min(kReductionChunk, own.cols - first);
      for (int64_t distance = 1; distance < size; ++distance) {
        const int64_t to = (index + distance) % size, from = (index + size - distance) % size;
        const Transfer send{to, PartOf(peers, x, to).Columns(first, count)};
        const Transfer receive{from, View::Of(arrived_.data(), DType::kF32, 1, count)};
        Exchange(peers, kReductionSlots, {&send, 1}, {&receive, 1});
        CopyTile(receive.data, own.Columns(first, count), Write::kAdd);
      }
    }
  }

  std::map<Peers, std::shared_ptr<gloo::Context> > contexts_;
  std::unique_ptr<SharedRings> rings_;  // Null across machines.
  std::vector<std::pair<Peers, View> > deferred_;
  std::vector<float> arrived_ = std::vector<float>(kReductionChunk);
  std::future<void> reductions_;  // Declared last, as its destructor waits for the thread.
};

}  // namespace

std::unique_ptr<Communicator> NewGlooCommunicator(const Rendezvous& ranks) {
  // Gloo's write to a dead rank would otherwise kill this one too, before it could say who died.
  std::signal(SIGPIPE, SIG_IGN);
  return std::make_unique<GlooCommunicator>(ranks);
}

}  // namespace starmoe::cpu

#endif
