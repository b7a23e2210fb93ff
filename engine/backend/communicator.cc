#include "engine/backend/communicator.h"

#include "engine/base/error.h"

namespace starmoe {
namespace {

View AsRow(View x) { return View::Of(x.data, x.dtype, 1, x.size()); }

}  // namespace

void Communicator::AllReduce(Peers peers, View x) {
  STARMOE_CHECK(x.dtype == DType::kF32);
  if (Begin(peers, x, 2)) DoAllReduce(mesh_.Canonical(peers), AsRow(x));
}

void Communicator::AllGather(Peers peers, View own, View x) {
  STARMOE_CHECK(own.contiguous() && own.dtype == x.dtype &&
                own.size() * mesh_.Size(peers) == x.size());
  STARMOE_CHECK(mesh_.Size(peers) > 1 || own.data == x.data);
  if (Begin(peers, x, 1)) DoAllGather(mesh_.Canonical(peers), AsRow(own), AsRow(x));
}

std::function<void()> Communicator::StartAllGather(Peers peers, View x) {
  STARMOE_CHECK(x.size() % mesh_.Size(peers) == 0);
  return Begin(peers, x, 1) ? DoStartAllGather(mesh_.Canonical(peers), AsRow(x)) : nullptr;
}

bool Communicator::TryGatherOnHost(std::span<const std::byte> own, std::span<std::byte> all) {
  STARMOE_CHECK(own.size() * mesh_.ranks == all.size());
  NoteProgress();
  if (own.empty() || !DoGatherOnHost(own, all)) return false;
  sent_bytes_ += std::ssize(all) - std::ssize(own);
  return true;
}

void Communicator::AllToAll(Peers peers, std::span<const Transfer> sends,
                            std::span<const Transfer> receives) {
  NoteProgress();
  for (const std::span<const Transfer> transfers : {sends, receives}) {
    for (const auto& [peer, data] : transfers) {
      STARMOE_CHECK(peer >= 0 && peer < mesh_.Size(peers) && peer != mesh_.Index(peers));
      STARMOE_CHECK(data.size() > 0 && data.contiguous());
    }
  }
  for (const Transfer& send : sends) sent_bytes_ += send.data.size() * SizeOf(send.data.dtype);
  if (!sends.empty() || !receives.empty()) DoAllToAll(mesh_.Canonical(peers), sends, receives);
}

void Communicator::StartReduceScatter(Peers peers, View x) {
  STARMOE_CHECK(x.dtype == DType::kF32 && x.size() % mesh_.Size(peers) == 0);
  if (Begin(peers, x, 1)) DoStartReduceScatter(mesh_.Canonical(peers), AsRow(x));
}

void Communicator::SuspendTimeout(bool suspended) {
  NoteProgress();
  activity_->timeout_suspended = suspended;
}

View Communicator::PartOf(Peers peers, View x, int64_t index) const {
  const int64_t each = x.cols / mesh_.Size(peers);
  return x.Columns(index * each, each);
}

bool Communicator::Begin(Peers peers, View x, int64_t rounds) {
  STARMOE_CHECK(x.contiguous());
  NoteProgress();
  const int64_t size = mesh_.Size(peers);
  sent_bytes_ += rounds * x.size() * SizeOf(x.dtype) / size * (size - 1);
  return size > 1 && x.size() > 0;
}

}  // namespace starmoe
