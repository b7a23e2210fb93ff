#include "tests/cuda_host/shim/scheduler.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/portable.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/stream.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace starmoe::cuda_host {
namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = 128 << 10;

// Why a thread gave up its turn.
enum class Stop { kExit, kBlockBarrier, kWarpBarrier, kShuffle, kVote };

struct Thread {
  context::fiber fiber;      // Kept from one kernel to the next.
  context::fiber scheduler;  // While the thread runs.
  std::span<const std::byte> stack;
  uint3 index;

  Stop stop;
  std::source_location site;
  uint32_t offered, received;
  int source_lane;
};

std::string DescribeStop(const Thread& thread) {
  if (thread.stop == Stop::kExit) return "has exited";
  return fmt::format("waits at {}:{}", thread.site.file_name(), thread.site.line());
}

// The index of whoever has that turn among `count`.
int64_t InTurn(int64_t turn, int64_t count) {
  return TheMachine().order == ThreadOrder::kForward ? turn : count - 1 - turn;
}

uint3 Unflatten(int64_t index, dim3 extent) {
  return {static_cast<unsigned>(index % extent.x),
          static_cast<unsigned>(index / extent.x % extent.y),
          static_cast<unsigned>(index / extent.x / extent.y)};
}

int64_t Volume(dim3 extent) { return int64_t{extent.x} * extent.y * extent.z; }

class Scheduler {
 public:
  static Scheduler& Get() {
    static auto* scheduler = new Scheduler;  // Its fibers never end.
    return *scheduler;
  }

  void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread_body) {
    gridDim = grid;
    blockDim = block;
    body_ = &thread_body;
    const std::span threads(threads_.data(), Volume(block));
    for (Thread& thread : threads) {
      if (!thread.fiber) StartFiber(thread);
      thread.index = Unflatten(IndexOf(thread), block);
    }
    for (int64_t turn = 0; turn < Volume(grid); ++turn) {
      blockIdx = Unflatten(InTurn(turn, Volume(grid)), grid);
      RunBlock(threads);
    }
  }

  // Called by the running thread. Returns what its warp handed it, if anything.
  uint32_t Yield(Stop stop, std::source_location site, uint32_t offered = 0, int source_lane = 0) {
    Thread& thread = *running_;
    thread.stop = stop;
    thread.site = site;
    thread.offered = offered;
    thread.source_lane = source_lane;
    thread.scheduler = std::move(thread.scheduler).resume();
    return thread.received;
  }

  int running_lane() const { return IndexOf(*running_) % kWarpLanes; }

 private:
  int IndexOf(const Thread& thread) const { return &thread - threads_.data(); }

  void StartFiber(Thread& thread) {
    context::protected_fixedsize_stack allocator(kStackBytes);
    const context::stack_context stack = allocator.allocate();
    thread.stack = {static_cast<const std::byte*>(stack.sp) - stack.size, stack.size};
    thread.fiber = {std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                    allocator, [this, &thread](context::fiber&& scheduler) -> context::fiber {
                      thread.scheduler = std::move(scheduler);
                      while (true) {
                        (*body_)();
                        Yield(Stop::kExit, {});
                      }
                    }};
  }

  void Resume(Thread& thread) {
    running_ = &thread;
    threadIdx = thread.index;
    EnterThread(IndexOf(thread), thread.stack);
    thread.fiber = std::move(thread.fiber).resume();
    LeaveThread();
  }

  Stop CommonStop(std::span<const Thread> threads) const {
    const Thread& first = threads.front();
    for (const Thread& other : threads) {
      if (other.stop != first.stop || other.site.line() != first.site.line() ||
          other.site.column() != first.site.column()) {
        Report("divergent barrier in block ({}, {}): thread {} {}, but thread {} {}", blockIdx.x,
               blockIdx.y, IndexOf(first), DescribeStop(first), IndexOf(other),
               DescribeStop(other));
      }
    }
    return first.stop;
  }

  void RunBlock(std::span<Thread> threads) {
    const int64_t warps = CeilDiv(threads.size(), kWarpLanes);
    BeginBlock();
    do {
      for (int64_t turn = 0; turn < warps; ++turn) {
        const std::span rest = threads.subspan(InTurn(turn, warps) * kWarpLanes);
        RunWarp(rest.first(std::min<size_t>(rest.size(), kWarpLanes)));
      }
      NoteBlockBarrier();
    } while (CommonStop(threads) != Stop::kExit);
    EndBlock();
  }

  // Runs a warp until it exits or reaches a barrier of the block.
  void RunWarp(std::span<Thread> lanes) {
    while (true) {
      for (size_t turn = 0; turn < lanes.size(); ++turn) Resume(lanes[InTurn(turn, lanes.size())]);
      const Stop stop = CommonStop(lanes);
      if (stop == Stop::kExit || stop == Stop::kBlockBarrier) return;
      if (lanes.size() < kWarpLanes) {
        Report("a warp of only {} lanes {}", lanes.size(), DescribeStop(lanes.front()));
      }
      if (stop == Stop::kWarpBarrier) NoteWarpBarrier(IndexOf(lanes.front()) / kWarpLanes);
      uint32_t votes = 0;
      for (int lane = 0; lane < kWarpLanes; ++lane) votes |= lanes[lane].offered << lane;
      for (Thread& lane : lanes) {
        lane.received = stop == Stop::kVote ? votes : lanes[lane.source_lane].offered;
      }
    }
  }

  std::array<Thread, kMaxBlockThreads> threads_;
  Thread* running_ = nullptr;
  const std::function<void()>* body_ = nullptr;
};

uint32_t YieldToWarp(Stop stop, unsigned mask, std::source_location site, uint32_t offered = 0,
                     int source_lane = 0) {
  if (mask != ~0U)
    Report("{}:{}: only a full warp mask is modelled", site.file_name(), site.line());
  return Scheduler::Get().Yield(stop, site, offered, source_lane);
}

}  // namespace

void EnqueueKernel(const cudaLaunchConfig_t& config, void (*run)(const void*),
                   std::span<const std::byte> closure) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  Require(Volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
          "invalid grid ({}, {}, {})", grid.x, grid.y, grid.z);
  Require(Volume(block) > 0 && Volume(block) <= kMaxBlockThreads && block.z <= 64,
          "invalid block ({}, {}, {})", block.x, block.y, block.z);
  Require(config.dynamicSmemBytes == 0 && config.numAttrs == 0,
          "dynamic shared memory and launch attributes are not modelled");
  ++TheMachine().launches;
  Enqueue(config.stream, [=, copy = std::vector(closure.begin(), closure.end())] {
    Scheduler::Get().RunGrid(grid, block, [&] { run(copy.data()); });
  });
}

int RunningLane() { return Scheduler::Get().running_lane(); }

void SyncBlock(std::source_location site) { Scheduler::Get().Yield(Stop::kBlockBarrier, site); }

void SyncWarp(unsigned mask, std::source_location site) {
  YieldToWarp(Stop::kWarpBarrier, mask, site);
}

uint32_t Shuffle(unsigned mask, uint32_t value, int source_lane, std::source_location site) {
  return YieldToWarp(Stop::kShuffle, mask, site, value, source_lane);
}

uint32_t Vote(unsigned mask, bool predicate, std::source_location site) {
  return YieldToWarp(Stop::kVote, mask, site, predicate ? 1 : 0);
}

}  // namespace starmoe::cuda_host
