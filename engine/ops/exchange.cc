#include "engine/ops/exchange.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/portable.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

// The rows of one sender for one expert. Each travels by itself and lands in its final place, which
// saves sorting the arrivals.
struct Run {
  int64_t peer, first, count;
};

// One end of the exchange.
struct Side {
  int64_t rows = 0;
  std::vector<Run> runs;  // Each peer's runs are in the order of the experts.
};

// Gathers each expert rank's offsets, as [expert ranks, E + 1].
std::vector<int32_t> OffsetsOfPeers(const Plan& plan) {
  Device& device = plan.offsets.device();
  const Shape shape = {device.mesh().expert_ranks, plan.offsets.size()};
  const Tensor all = Tensor::Empty(device, shape, DType::kI32);
  device.communicator().AllGather(Peers::kExperts, plan.offsets.view(), all.view());
  return all.ToInts();
}

// The room is a multiple of 1.25 times the rows this rank can send. So few sizes let the allocator
// reuse its blocks, and a dry run predict them for any load that is near balance.
int64_t RoomFor(int64_t arrived, const Plan& plan) {
  const int64_t own = plan.token_of_row.size(), every_pair = plan.row_of.size();
  const int64_t room = RoundUp(std::max<int64_t>(arrived, 1), own + own / 4 + 1);
  return std::min(room, std::max(arrived, every_pair));
}

Tensor Move(const Tensor& rows, const Side& from, const Side& to) {
  STARMOE_CHECK(rows.rows() == from.rows);
  Device& device = rows.device();
  Tensor moved = Tensor::Empty(device, {to.rows, rows.cols()}, rows.dtype());
  const auto split = [own = device.mesh().Index(Peers::kExperts)](const Side& side, View x) {
    std::pair<std::vector<View>, std::vector<Transfer>> local_and_remote;
    for (const auto& [peer, first, count] : side.runs) {
      if (peer == own) local_and_remote.first.push_back(x.Rows(first, count));
      if (peer != own) local_and_remote.second.push_back({peer, x.Rows(first, count)});
    }
    return local_and_remote;
  };
  const auto [sources, sends] = split(from, rows.view());
  const auto [targets, receives] = split(to, moved.view());
  for (size_t i = 0; i < sources.size(); ++i) {
    device.backend().elementwise().Copy(sources[i], targets[i], Write::kReplace);
  }
  device.communicator().AllToAll(Peers::kExperts, sends, receives);
  return moved;
}

}  // namespace

struct Exchange::Routes {
  Side tokens, experts;
};

Exchange::Exchange(const Plan& plan) : arrivals_(plan) {
  Device& device = plan.offsets.device();
  const int64_t peers = device.mesh().expert_ranks, own = device.mesh().Index(Peers::kExperts);
  if (peers == 1) return;
  const int64_t experts = plan.groups().count(), each = experts / peers;
  const std::vector<int32_t> offsets = OffsetsOfPeers(plan);
  const auto start = [&](int64_t peer, int64_t e) { return offsets[peer * (experts + 1) + e]; };

  Routes routes;
  for (int64_t e = 0; e < experts; ++e) {
    const int64_t count = start(own, e + 1) - start(own, e);
    if (count > 0) routes.tokens.runs.push_back({e / each, start(own, e), count});
  }
  const auto groups = std::make_shared<std::vector<int32_t>>(1, 0);
  int64_t arrived = 0;
  for (int64_t e = own * each; e < (own + 1) * each; ++e) {
    for (int64_t peer = 0; peer < peers; ++peer) {
      const int64_t count = start(peer, e + 1) - start(peer, e);
      if (count > 0) routes.experts.runs.push_back({peer, arrived, count});
      arrived += count;
    }
    STARMOE_CHECK(arrived <= std::numeric_limits<int32_t>::max(), "{} rows arrive", arrived);
    groups->push_back(static_cast<int32_t>(arrived));
  }
  routes.tokens.rows = plan.token_of_row.size();
  routes.experts.rows = RoomFor(arrived, plan);
  arrivals_ = {.offsets = Tensor::FromInts(device, *groups), .host_offsets = groups};
  routes_ = std::make_shared<const Routes>(std::move(routes));
}

Tensor Exchange::Send(Tensor rows) const {
  if (!routes_) return rows;
  Tensor sent = Move(rows, routes_->tokens, routes_->experts);
  Record(sent, {rows.gradient()}, [to = rows.gradient(), routes = routes_](const Tensor& d_sent) {
    to->Add(Move(d_sent, routes->experts, routes->tokens));
  });
  return sent;
}

Tensor Exchange::Return(Tensor rows) const {
  if (!routes_) return rows;
  Tensor back = Move(rows, routes_->experts, routes_->tokens);
  Record(back, {rows.gradient()}, [to = rows.gradient(), routes = routes_](const Tensor& d_back) {
    to->Add(Move(d_back, routes->tokens, routes->experts));
  });
  return back;
}

}  // namespace starmoe
