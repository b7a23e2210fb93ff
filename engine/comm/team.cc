#include "engine/comm/team.h"

#include <utility>
#include <vector>

#include "engine/base/folder_handle.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

// NCCL connects, and takes its buffers, on first use. That must come before memory is budgeted, and
// before the timeout is ever suspended.
void UseEveryConnection(Device& device) {
  Communicator& communicator = device.communicator();
  const Tensor probe = Tensor::Full(device, {1}, 0);
  for (const Peers peers : kEveryKindOfPeers) communicator.AllReduce(peers, probe.view());

  const Mesh& mesh = device.mesh();
  const Tensor arrivals = Tensor::Empty(device, {mesh.Size(Peers::kExperts)});
  std::vector<Transfer> sends, receives;
  for (int64_t peer = 0; peer < arrivals.size(); ++peer) {
    if (peer == mesh.Index(Peers::kExperts)) continue;
    sends.push_back({peer, probe.view()});
    receives.push_back({peer, arrivals.Slice(peer, {1}).view()});
  }
  communicator.AllToAll(Peers::kExperts, sends, receives);
}

int RunWatched(const Rendezvous& ranks, Seconds timeout, Device& device,
               const std::function<int(const Team::Context&)>& work) {
  Watchdog watchdog(ranks, timeout);
  try {
    device.Connect(device.backend().NewCommunicator(ranks));
    watchdog.Follow(device.communicator());
    UseEveryConnection(device);
    WaitForRanks(device);
    const int result = work({ranks.folder, &watchdog});
    WaitForRanks(device);
    return result;
  } catch (const Error& error) {
    watchdog.Abandon(error);
  } catch (const std::exception& error) {
    watchdog.Abandon({ErrorCode::kInternal, error.what()});
  }
}

}  // namespace

int Team::Run(Device& device, const std::function<int(const Context&)>& work) const {
  if (mesh.ranks == 1) return work({});
  // `device: auto` may have meant a GPU on one machine and not on another.
  ConfigNode all_settings = settings, transport{.kind = ConfigNode::Kind::kScalar};
  transport.text = device.backend().Transport();
  Merge(all_settings, Nest("transport", std::move(transport)));
  Rendezvous ranks = JoinRendezvous(mesh, folder, all_settings, timeout);
  FolderHandle held;  // It may lie in a run folder that the user renames.
  held.Open(folder);
  ranks.folder = held.path() / ranks.folder.filename();
  const int result = RunWatched(ranks, timeout, device, work);
  std::error_code ignored;
  if (mesh.leads()) std::filesystem::remove_all(held.CurrentName(), ignored);
  return result;
}

}  // namespace starmoe
