// What a step on two GPUs waits for, and the room that it leaves to NCCL.

#include <gmock/gmock.h>

#ifdef STARMOE_HAS_NCCL

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "engine/backend/cuda_module.h"
#include "engine/cuda/nccl.h"
#include "engine/ops/collectives.h"
#include "tests/cuda_host/fixture.h"
#include "tests/support/files.h"
#include "tests/support/tiny_model.h"

namespace starmoe::cuda {
namespace {

// Runs two processes, and returns what each printed.
std::vector<std::string> OnTwoGpus(const std::function<std::string(const Rendezvous&)>& body) {
  const ScratchFolder folder;
  std::vector<pid_t> processes;
  for (int64_t rank = 0; rank < 2; ++rank) {
    if (processes.emplace_back(fork()) != 0) continue;
    setenv("TMPDIR", folder.path().c_str(), /*replace=*/1);
    omp_set_num_threads(1);  // A forked process has none of its parent's threads.
    TheMachine().deadlock_after = std::chrono::seconds(20);
    WriteFileAtomically(folder / std::to_string(rank), body({{rank, 2, 1}, 2, folder.path()}));
    std::_Exit(0);
  }
  for (const pid_t process : processes) waitpid(process, nullptr, 0);
  return {ReadFile(folder / "0"), ReadFile(folder / "1")};
}

TEST(Overlap, AStepAndItsSignalsNeverDrainTheStream) {
  for (const bool overlap : {true, false}) {
    const auto waits = [=](const Rendezvous& ranks) {
      TinyModel tiny({"precision=bf16", "model.layers=1", "data.seq_len=8",
                      "train={batch_size: 2, micro_batch_size: 1}"},
                     ranks,
                     std::unique_ptr<Backend>(StarmoeNewCudaBackend(
                         0, {.grouped_kernel = GroupedVariant::kTall, .overlap = overlap})));
      tiny.Train(2);
      TheMachine().stream_waits = 0;
      tiny.Train(1);
      const std::vector<double> signals =
          GatherFromRanks(tiny.device, 5.0 + static_cast<double>(ranks.mesh.rank));
      return fmt::format("{} waits; {} and {}", TheMachine().stream_waits, signals[0], signals[1]);
    };
    EXPECT_THAT(OnTwoGpus(waits), testing::Each(overlap ? "0 waits; 5 and 6" : "2 waits; 5 and 6"));
  }
}

TEST(Overlap, MatMulsLeaveRoomOnlyWhileGradientsOrWeightsTravel) {
  const auto free_counts = [](const Rendezvous& ranks) {
    TheMachine().multiprocessors = 132;
    Device device(0, /*staging_bytes=*/256);
    const std::unique_ptr<Communicator> nccl =
        NewNcclCommunicator(device, ranks, {.nccl_multiprocessors = 12});
    const DeviceBuffer memory = device.Allocate(32);
    device.SetBytes(memory.get(), 0, 32);
    const View x = View::Of(memory.get(), DType::kF32, 1, 8);
    std::string counts;
    const auto note = [&] { counts += fmt::format("{} ", device.free_multiprocessors()); };
    note();
    for (int i = 0; i < 2; ++i) nccl->StartReduceScatter(Peers::kAll, x);
    note();
    nccl->FinishReductions();
    note();
    const std::function<void()> wait = nccl->StartAllGather(Peers::kAll, x);
    note();
    wait();
    note();
    return counts;
  };
  EXPECT_THAT(OnTwoGpus(free_counts), testing::Each("132 120 132 120 132 "));
}

}  // namespace
}  // namespace starmoe::cuda

#endif
