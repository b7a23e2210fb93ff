// The double must refuse what NCCL forbids, or passing against it would mean nothing.

#include <gmock/gmock.h>

#ifdef STARMOE_HAS_NCCL

#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "tests/cuda_host/shim/machine.h"
#include "tests/support/files.h"

namespace starmoe::cuda_host {
namespace {

using testing::HasSubstr;

struct Rank {
  int index;
  ncclComm_t comm;
  cudaStream_t stream;
  float* data;  // Room for 64 floats.

  void Send(size_t count) const { ncclSend(data, count, ncclFloat32, 1 - index, comm, stream); }
  void Receive(size_t count, ncclDataType_t type = ncclFloat32) const {
    ncclRecv(data + 32, count, type, 1 - index, comm, stream);
  }
  void AllReduce(size_t count) const {
    ncclAllReduce(data, data, count, ncclFloat32, ncclSum, comm, stream);
  }
  void AllGather(size_t count, size_t from) const {
    ncclAllGather(data + from, data, count, ncclFloat32, comm, stream);
  }
};

// What two processes that run `body` complain of.
std::string Complaints(const std::function<void(const Rank&)>& body) {
  const ScratchFolder folder;
  ncclUniqueId id{};
  folder.path().string().copy(id.internal, sizeof(id.internal) - 1);
  std::vector<pid_t> processes;
  for (int index = 0; index < 2; ++index) {
    if (processes.emplace_back(fork()) != 0) continue;
    if (std::freopen((folder / "complaints").c_str(), "a", stderr) == nullptr) std::abort();
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    Rank rank{index};
    ncclCommInitRank(&rank.comm, 2, id, index);
    TheMachine().deadlock_after = std::chrono::seconds(2);
    cudaStreamCreateWithFlags(&rank.stream, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&rank.data), 256);
    cudaMemsetAsync(rank.data, 0, 256, rank.stream);
    body(rank);
    cudaStreamSynchronize(rank.stream);
    std::_Exit(0);
  }
  for (const pid_t process : processes) {
    int status = 0;
    waitpid(process, &status, 0);
    EXPECT_TRUE(WIFEXITED(status));
  }
  return ReadFile(folder / "complaints");
}

void SendThenReceive(const Rank& rank) {
  rank.Send(4);
  rank.Receive(4);
}

TEST(NcclDouble, SendsMustBeGroupedWithTheirReceives) {
  EXPECT_EQ(Complaints([](const Rank& rank) {
              ncclGroupStart();
              SendThenReceive(rank);
              ncclGroupEnd();
            }),
            "");
  EXPECT_THAT(Complaints(SendThenReceive), HasSubstr("deadlock in ncclSend"));
}

TEST(NcclDouble, RanksMustAgreeOnOrderCountAndType) {
  EXPECT_THAT(Complaints([](const Rank& r) { r.AllReduce(4 + r.index); }),
              HasSubstr("ncclAllReduce of 5"));
  EXPECT_THAT(Complaints([](const Rank& r) { r.index == 0 ? r.AllReduce(4) : r.AllGather(4, 4); }),
              HasSubstr("but rank 1 in ncclAllGather"));
  EXPECT_THAT(Complaints([](const Rank& r) { r.index == 0 ? r.Send(4) : r.Receive(4, ncclInt32); }),
              HasSubstr("but rank 0 in a transfer"));
}

TEST(NcclDouble, NoRankMaySkipACollective) {
  EXPECT_THAT(Complaints([](const Rank& r) { r.index == 0 ? r.AllReduce(4) : void(); }),
              HasSubstr("deadlock in ncclAllReduce"));
}

TEST(NcclDouble, InPlaceMeansAtTheRanksOwnOffset) {
  EXPECT_EQ(Complaints([](const Rank& r) { r.AllGather(4, size_t{4} * r.index); }), "");
  EXPECT_THAT(Complaints([](const Rank& r) { r.AllGather(4, 0); }), HasSubstr("overlap"));
}

}  // namespace
}  // namespace starmoe::cuda_host

#endif
