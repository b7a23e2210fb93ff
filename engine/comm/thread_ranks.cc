#include "engine/comm/thread_ranks.h"

#include <algorithm>
#include <barrier>
#include <cstring>
#include <mutex>
#include <thread>

#include "engine/base/error.h"
#include "engine/reference/reference_backend.h"

namespace starmoe {
namespace {

struct Meeting {
  explicit Meeting(int64_t ranks) : barrier(ranks), offers(ranks) {}

  std::barrier<> barrier;
  std::vector<std::vector<std::byte>> offers;  // Empty for a rank that is in no collective.
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(const Mesh& mesh, Meeting& meeting)
      : Communicator({mesh}), meeting_(meeting) {}

 private:
  void DoAllReduce(Peers peers, View x) override {
    std::vector<float> all(mesh().ranks * x.cols);
    DoAllGather(peers, x, View::Of(all.data(), DType::kF32, 1, std::ssize(all)));
    std::fill_n(x.Row<float>(), x.cols, 0.0F);
    for (int64_t i = 0; i < std::ssize(all); ++i) x.Row<float>()[i % x.cols] += all[i];
  }

  void DoAllGather(Peers peers, View own, View x) override {
    const size_t bytes = own.cols * SizeOf(own.dtype);
    std::vector<std::byte>& offer = meeting_.offers[mesh().rank];
    offer.assign(own.Row<std::byte>(), own.Row<std::byte>() + bytes);
    meeting_.barrier.arrive_and_wait();
    const bool all_agree =
        std::ranges::all_of(meeting_.offers, [&](auto& one) { return one.size() == bytes; });
    for (int64_t rank = 0; all_agree && rank < mesh().ranks; ++rank)
      std::memcpy(PartOf(peers, x, rank).data, meeting_.offers[rank].data(), bytes);
    meeting_.barrier.arrive_and_wait();
    offer.clear();
    if (!all_agree) Fail(ErrorCode::kCancelled, "the ranks did not make the same collective calls");
  }

  Meeting& meeting_;
};

}  // namespace

void RunOnThreadRanks(int64_t ranks, const std::function<void(Device&)>& work) {
  Meeting meeting(ranks);
  std::once_flag failed;
  std::exception_ptr failure;
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        Device device(NewReferenceBackend());
        device.Connect(std::make_unique<ThreadCommunicator>(Mesh{rank, ranks}, meeting));
        work(device);
      } catch (...) {
        std::call_once(failed, [&] { failure = std::current_exception(); });
      }
      meeting.barrier.arrive_and_drop();
    });
  }
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace starmoe
