#include "engine/cuda/nccl.h"

#include "engine/base/error.h"

#ifndef STARMOE_HAS_NCCL

std::unique_ptr<starmoe::Communicator> starmoe::cuda::NewNcclCommunicator(Device&,
                                                                          const Rendezvous&) {
  Reject(
      "several GPUs need NCCL, which this build did not find; NCCL_ROOT names it to CMake. --ranks "
      "1 uses one GPU");
}

#else

#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <thread>

namespace starmoe::cuda {
namespace {

void CheckNccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  const bool is_network = status == ncclRemoteError || status == ncclSystemError;
  Fail(is_network ? ErrorCode::kCancelled : ErrorCode::kInternal, "NCCL failed in {}: {}. {}", call,
       ncclGetErrorString(status), ncclGetLastError(nullptr));
}

ncclDataType_t TypeOf(View x) { return ByDType(x.dtype, ncclFloat32, ncclBfloat16, ncclInt32); }

// Rank 0 makes the id, and listens at the address in it.
ncclUniqueId SharedId(const Rendezvous& ranks) {
  const Path file = ranks.folder / "nccl-id";
  ncclUniqueId id{};
  if (ranks.mesh.leads()) {
    CheckNccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    WriteFileAtomically(file, {id.internal, sizeof(id.internal)});
    return id;
  }
  while (!std::filesystem::exists(file)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  ReadFile(file).copy(id.internal, sizeof(id.internal));
  return id;
}

// All calls go to one stream of their own. Reductions then overlap the kernels, and no two
// communicators ever run at once, which NCCL does not promise to be free of deadlock.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Device& device, const Rendezvous& ranks) : Communicator(ranks), device_(device) {
    device_.MakeCurrent();
    // At the highest priority, its kernels need not wait for a long matmul to drain.
    int least = 0, greatest = 0;
    Check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
    cudaStream_t stream = nullptr;
    Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
          "cudaStreamCreateWithPriority");
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    event_.reset(event);

    if (ranks.one_machine()) setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/0);
    // Otherwise an algorithm would take its buffers on first use, after memory has been budgeted.
    setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
    ncclComm_t all = nullptr;
    CheckNccl(ncclCommInitRank(&all, static_cast<int>(mesh().ranks), SharedId(ranks),
                               static_cast<int>(mesh().rank)),
              "ncclCommInitRank");
    communicators_[Peers::kAll].reset(all);
    for (const Peers peers : {Peers::kExperts, Peers::kReplicas}) {
      if (mesh().Size(peers) == 1 || mesh().Canonical(peers) != peers) continue;
      ncclComm_t some = nullptr;
      CheckNccl(ncclCommSplit(all, static_cast<int>(mesh().Color(peers)),
                              static_cast<int>(mesh().Index(peers)), &some, nullptr),
                "ncclCommSplit");
      communicators_[peers].reset(some);
    }
  }

  void FinishReductions() override { KernelsWait(); }

  std::string LateError() const override {
    for (const auto& [peers, communicator] : communicators_) {
      ncclResult_t status = ncclSuccess;
      if (ncclCommGetAsyncError(communicator.get(), &status) != ncclSuccess) continue;
      if (status != ncclSuccess && status != ncclInProgress) {
        return fmt::format("NCCL failed: {}. {}", ncclGetErrorString(status),
                           ncclGetLastError(nullptr));
      }
    }
    return "";
  }

 private:
  void DoAllReduce(Peers peers, View x) override {
    WaitForKernels();
    CheckNccl(ncclAllReduce(x.data, x.data, x.size(), ncclFloat32, ncclSum, Of(peers), Stream()),
              "ncclAllReduce");
    KernelsWait();
  }

  void DoAllGather(Peers peers, View own, View x) override {
    WaitForKernels();
    CheckNccl(ncclAllGather(own.data, x.data, own.size(), TypeOf(x), Of(peers), Stream()),
              "ncclAllGather");
    KernelsWait();
  }

  // ncclAlltoAll takes one count for all peers, and is itself made of these calls.
  void DoAllToAll(Peers peers, std::span<const Transfer> sends,
                  std::span<const Transfer> receives) override {
    WaitForKernels();
    CheckNccl(ncclGroupStart(), "ncclGroupStart");
    for (const auto& [peer, x] : sends) {
      CheckNccl(ncclSend(x.data, x.size(), TypeOf(x), static_cast<int>(peer), Of(peers), Stream()),
                "ncclSend");
    }
    for (const auto& [peer, x] : receives) {
      CheckNccl(ncclRecv(x.data, x.size(), TypeOf(x), static_cast<int>(peer), Of(peers), Stream()),
                "ncclRecv");
    }
    CheckNccl(ncclGroupEnd(), "ncclGroupEnd");
    KernelsWait();
  }

  void DoStartReduceScatter(Peers peers, View x) override {
    const View own = OwnPart(peers, x);
    WaitForKernels();
    CheckNccl(
        ncclReduceScatter(x.data, own.data, own.size(), ncclFloat32, ncclSum, Of(peers), Stream()),
        "ncclReduceScatter");
  }

  void WaitForKernels() { Order(device_.Stream(), Stream()); }
  void KernelsWait() { Order(Stream(), device_.Stream()); }

  // A wait takes the event as it is at the call, so one event serves them all.
  void Order(cudaStream_t first, cudaStream_t then) {
    Check(cudaEventRecord(event_.get(), first), "cudaEventRecord");
    Check(cudaStreamWaitEvent(then, event_.get(), 0), "cudaStreamWaitEvent");
  }

  ncclComm_t Of(Peers peers) const { return communicators_.at(peers).get(); }
  cudaStream_t Stream() const { return stream_.get(); }

  Device& device_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  std::map<Peers, Owned<ncclComm_t, ncclCommDestroy> > communicators_;
};

}  // namespace

std::unique_ptr<Communicator> NewNcclCommunicator(Device& device, const Rendezvous& ranks) {
  return std::make_unique<NcclCommunicator>(device, ranks);
}

}  // namespace starmoe::cuda

#endif
