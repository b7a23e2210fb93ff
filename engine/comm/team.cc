#include "engine/comm/team.h"

#include <utility>

#include "engine/comm/watchdog.h"
#include "engine/ops/collectives.h"

namespace starmoe {
namespace {

int RunWatched(const Rendezvous& ranks, Seconds timeout, Device& device,
               const std::function<int(const Path&)>& work) {
  Watchdog watchdog(ranks, timeout);
  try {
    device.Connect(device.backend().NewCommunicator(ranks));
    watchdog.Follow(device.communicator());
    // NCCL connects on first use. That must not wait until the ranks are being patient.
    const Tensor probe = Tensor::Full(device, {}, 0);
    for (const Peers peers : kEveryKindOfPeers)
      device.communicator().AllReduce(peers, probe.view());
    WaitForRanks(device);
    const int result = work(ranks.folder);
    WaitForRanks(device);
    return result;
  } catch (const Error& error) {
    watchdog.Abandon(error);
  } catch (const std::exception& error) {
    watchdog.Abandon({ErrorCode::kInternal, error.what()});
  }
}

}  // namespace

int Team::Run(Device& device, const std::function<int(const Path&)>& work) const {
  if (mesh.ranks == 1) return work({});
  // `device: auto` may have meant a GPU on one machine and not on another.
  ConfigNode all_settings = settings, transport{.kind = ConfigNode::Kind::kScalar};
  transport.text = device.backend().Transport();
  Merge(all_settings, Nest("transport", std::move(transport)));
  const int result = RunWatched(Meet(mesh, folder, all_settings, timeout), timeout, device, work);
  std::error_code ignored;
  if (mesh.leads()) std::filesystem::remove_all(folder, ignored);
  return result;
}

}  // namespace starmoe
