#include "engine/cuda/nccl.h"

#include "engine/base/error.h"

#ifndef STARMOE_HAS_NCCL

std::unique_ptr<starmoe::Communicator> starmoe::cuda::NewNcclCommunicator(Device&,
                                                                          const Rendezvous&,
                                                                          const CudaOptions&) {
  Reject(
      "several GPUs need NCCL, which this build did not find; NCCL_ROOT names it to CMake. --ranks "
      "1 uses one GPU");
}

#else

#include <nccl.h>

#include <array>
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

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Comm = Owned<ncclComm_t, ncclCommDestroy>;

Event NewEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return Event(event);
}

// Communicators whose calls all go to one stream, and so run in turn.
class Queue {
 public:
  // `most_blocks` limits the multiprocessors that a call takes, unless it is 0.
  Queue(ncclComm_t parent, const Mesh& mesh, std::span<const Peers> kinds, int64_t most_blocks) {
    // At the highest priority, its kernels need not wait for a long matmul to drain.
    int least = 0, greatest = 0;
    Check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
    cudaStream_t stream = nullptr;
    Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
          "cudaStreamCreateWithPriority");
    stream_.reset(stream);
    for (const Peers peers : kinds) {
      if (mesh.Size(peers) == 1 || mesh.Canonical(peers) != peers) continue;
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      if (most_blocks > 0) config.maxCTAs = static_cast<int>(most_blocks);
      ncclComm_t some = nullptr;
      CheckNccl(ncclCommSplit(parent, static_cast<int>(mesh.Color(peers)),
                              static_cast<int>(mesh.Index(peers)), &some, &config),
                "ncclCommSplit");
      communicators_[peers].reset(some);
    }
  }

  void Adopt(Peers peers, Comm communicator) { communicators_[peers] = std::move(communicator); }

  ncclComm_t Of(Peers peers) const { return communicators_.at(peers).get(); }
  cudaStream_t stream() const { return stream_.get(); }
  const std::map<Peers, Comm>& communicators() const { return communicators_; }

 private:
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::map<Peers, Comm> communicators_;
};

// With cuda.overlap there are three queues: for what the kernels wait on at once, for the gradients
// and weights that travel beside them, and for the host's numbers. NCCL does not promise that they
// can run at once. That relies on every rank launching in one order, and on all three fitting the
// device, for which two are kept small. Without the option one queue does everything.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Device& device, const Rendezvous& ranks, const CudaOptions& options)
      : Communicator(ranks),
        device_(device),
        overlaps_(options.overlap),
        reserved_(overlaps_ ? static_cast<int>(options.nccl_multiprocessors) : 0) {
    device_.MakeCurrent();
    event_ = NewEvent();
    if (ranks.one_machine()) setenv("NCCL_SOCKET_IFNAME", "=lo", /*replace=*/0);
    // Otherwise an algorithm would take its buffers on first use, after memory has been budgeted.
    setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
    ncclComm_t all = nullptr;
    CheckNccl(ncclCommInitRank(&all, static_cast<int>(mesh().ranks), SharedId(ranks),
                               static_cast<int>(mesh().rank)),
              "ncclCommInitRank");
    queues_
        .emplace_back(all, mesh(), std::array{Peers::kExperts, Peers::kReplicas}, /*most_blocks=*/0)
        .Adopt(Peers::kAll, Comm(all));
    if (!overlaps_) return;
    queues_.emplace_back(all, mesh(), kEveryKindOfPeers, reserved_);
    queues_.emplace_back(all, mesh(), std::array{Peers::kAll}, /*most_blocks=*/1);
    host_numbers_ = device_.Allocate(mesh().ranks * kMostHostBytes);
  }

  void FinishReductions() override {
    Order(background().stream(), device_.Stream());
    if (std::exchange(is_reducing_, false)) CountInFlight(-1);
  }

  std::string LateError() const override {
    for (const Queue& queue : queues_) {
      for (const auto& [peers, communicator] : queue.communicators()) {
        ncclResult_t status = ncclSuccess;
        if (ncclCommGetAsyncError(communicator.get(), &status) != ncclSuccess) continue;
        if (status != ncclSuccess && status != ncclInProgress) {
          return fmt::format("NCCL failed: {}. {}", ncclGetErrorString(status),
                             ncclGetLastError(nullptr));
        }
      }
    }
    return "";
  }

 private:
  static constexpr int64_t kMostHostBytes = 256;  // From each rank.

  const Queue& foreground() const { return queues_.front(); }
  const Queue& background() const { return queues_[overlaps_ ? 1 : 0]; }

  // Runs call(communicator, stream) after the kernels so far.
  void Start(const Queue& queue, Peers peers, const auto& call) {
    Order(device_.Stream(), queue.stream());
    call(queue.Of(peers), queue.stream());
  }

  // The same, and before all later kernels.
  void Run(Peers peers, const auto& call) {
    Start(foreground(), peers, call);
    Order(foreground().stream(), device_.Stream());
  }

  static auto Gathering(View own, View x) {
    return [=](ncclComm_t comm, cudaStream_t stream) {
      CheckNccl(ncclAllGather(own.data, x.data, own.size(), TypeOf(x), comm, stream),
                "ncclAllGather");
    };
  }

  void DoAllReduce(Peers peers, View x) override {
    Run(peers, [&](ncclComm_t comm, cudaStream_t stream) {
      CheckNccl(ncclAllReduce(x.data, x.data, x.size(), ncclFloat32, ncclSum, comm, stream),
                "ncclAllReduce");
    });
  }

  void DoAllGather(Peers peers, View own, View x) override { Run(peers, Gathering(own, x)); }

  std::function<void()> DoStartAllGather(Peers peers, View x) override {
    if (!overlaps_) {
      DoAllGather(peers, OwnPart(peers, x), x);
      return nullptr;
    }
    Start(background(), peers, Gathering(OwnPart(peers, x), x));
    const auto done = std::make_shared<Event>(NewEvent());
    Check(cudaEventRecord(done->get(), background().stream()), "cudaEventRecord");
    CountInFlight(1);
    return [this, done] {
      Check(cudaStreamWaitEvent(device_.Stream(), done->get(), 0), "cudaStreamWaitEvent");
      CountInFlight(-1);
    };
  }

  bool DoGatherOnHost(std::span<const std::byte> own, std::span<std::byte> all) override {
    if (!overlaps_ || own.size() > kMostHostBytes || own.size() % sizeof(int32_t) != 0)
      return false;
    device_.MakeCurrent();
    const Queue& queue = queues_.back();
    const View x =
        View::Of(host_numbers_.get(), DType::kI32, 1, std::ssize(all) / SizeOf(DType::kI32));
    const View place = OwnPart(Peers::kAll, x);
    Check(
        cudaMemcpyAsync(place.data, own.data(), own.size(), cudaMemcpyHostToDevice, queue.stream()),
        "cudaMemcpyAsync");
    Gathering(place, x)(queue.Of(Peers::kAll), queue.stream());
    Check(cudaMemcpyAsync(all.data(), x.data, all.size(), cudaMemcpyDeviceToHost, queue.stream()),
          "cudaMemcpyAsync");
    Check(cudaStreamSynchronize(queue.stream()), "cudaStreamSynchronize");
    return true;
  }

  // ncclAlltoAll takes one count for all peers, and is itself made of these calls.
  void DoAllToAll(Peers peers, std::span<const Transfer> sends,
                  std::span<const Transfer> receives) override {
    Run(peers, [&](ncclComm_t comm, cudaStream_t stream) {
      CheckNccl(ncclGroupStart(), "ncclGroupStart");
      for (const auto& [peer, x] : sends) {
        CheckNccl(ncclSend(x.data, x.size(), TypeOf(x), static_cast<int>(peer), comm, stream),
                  "ncclSend");
      }
      for (const auto& [peer, x] : receives) {
        CheckNccl(ncclRecv(x.data, x.size(), TypeOf(x), static_cast<int>(peer), comm, stream),
                  "ncclRecv");
      }
      CheckNccl(ncclGroupEnd(), "ncclGroupEnd");
    });
  }

  void DoStartReduceScatter(Peers peers, View x) override {
    const View own = OwnPart(peers, x);
    Start(background(), peers, [&](ncclComm_t comm, cudaStream_t stream) {
      CheckNccl(ncclReduceScatter(x.data, own.data, own.size(), ncclFloat32, ncclSum, comm, stream),
                "ncclReduceScatter");
    });
    if (!std::exchange(is_reducing_, true)) CountInFlight(1);
  }

  void CountInFlight(int change) {
    in_flight_ += change;
    device_.ReserveMultiprocessors(in_flight_ > 0 ? reserved_ : 0);
  }

  // A wait takes the event as it is at the call, so one event serves them all.
  void Order(cudaStream_t first, cudaStream_t then) {
    Check(cudaEventRecord(event_.get(), first), "cudaEventRecord");
    Check(cudaStreamWaitEvent(then, event_.get(), 0), "cudaStreamWaitEvent");
  }

  Device& device_;
  bool overlaps_, is_reducing_ = false;
  int reserved_, in_flight_ = 0;
  Event event_;
  DeviceBuffer host_numbers_;
  std::vector<Queue> queues_;
};

}  // namespace

std::unique_ptr<Communicator> NewNcclCommunicator(Device& device, const Rendezvous& ranks,
                                                  const CudaOptions& options) {
  return std::make_unique<NcclCommunicator>(device, ranks, options);
}

}  // namespace starmoe::cuda

#endif
