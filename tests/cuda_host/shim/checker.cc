#include "tests/cuda_host/shim/checker.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/memory.h"
#include "tests/cuda_host/shim/scheduler.h"

namespace starmoe::cuda_host {
namespace {

// Accesses are tracked in units of the smallest element, a bf16.
constexpr size_t kUnit = 2;

enum class Kind { kRead, kWrite, kAtomic };

struct Access {
  Kind kind;
  const void* address;
  size_t bytes;
  const void* instruction;  // Set for a kernel's access.
  const char* actor;        // Names who made any other access.
};

// Who made an access and when. The clock advances at each task, block and barrier; 0 is never.
struct Stamp {
  uint64_t time : 53;
  uint64_t thread : 10;
  uint64_t atomic : 1;
};

// Two readers are enough: whichever thread writes next, it is not both of them.
struct History {
  Stamp write;
  std::array<Stamp, 2> reads;
};

struct State {
  uint64_t clock = 0;
  uint64_t task_start = 0;
  uint64_t block_start = 0;
  uint64_t block_barrier = 0;
  std::array<uint64_t, kMaxBlockThreads / kWarpLanes> warp_barriers = {};

  unsigned thread = 0;
  std::span<const std::byte> stack;  // Empty outside a kernel.

  const DeviceMemory* device = nullptr;
  History* device_history = nullptr;

  std::span<std::byte> shared;
  History* shared_history = nullptr;
  std::vector<size_t>* written_shared_units = nullptr;
};

constinit State state;

bool Holds(std::span<const std::byte> range, const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range.data()) <
         range.size();
}

// The thread-local storage of this program or module, where the __shared__ variables are.
std::span<std::byte> FindSharedMemory() {
  thread_local std::byte landmark;
  std::span<std::byte> found(&landmark, 1);
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* context) {
        auto& range = *static_cast<std::span<std::byte>*>(context);
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_TLS || object->dlpi_tls_data == nullptr) continue;
          const std::span storage(static_cast<std::byte*>(object->dlpi_tls_data), segment.p_memsz);
          if (Holds(storage, range.data())) range = storage;
        }
        return 0;
      },
      &found);
  return found;
}

std::string Describe(const Access& access) {
  const char* verb = access.kind == Kind::kRead ? "reads" : "writes";
  if (access.actor != nullptr) {
    return fmt::format("{} {} {} bytes at {}", access.actor, verb, access.bytes, access.address);
  }
  Dl_info object = {};
  dladdr(access.instruction, &object);
  const ptrdiff_t offset =
      static_cast<const char*>(access.instruction) - static_cast<const char*>(object.dli_fbase) - 1;
  return fmt::format(
      "thread {} of block ({}, {}) {} {} bytes at {}\nFor the source line: addr2line -Cfie {} "
      "{:#x}",
      state.thread, blockIdx.x, blockIdx.y, verb, access.bytes, access.address, object.dli_fname,
      offset);
}

[[noreturn]] void ReportAccess(std::string_view fault, const Access& access) {
  Report("{}: {}", fault, Describe(access));
}

// Whether any GPU would complete the stamped access before the present one.
inline bool IsEarlier(Stamp stamp) {
  if (stamp.time < state.task_start) return true;
  if (stamp.time < state.block_start) return false;
  const unsigned warp = state.thread / kWarpLanes;
  return stamp.thread == state.thread || stamp.time < state.block_barrier ||
         (stamp.thread / kWarpLanes == warp && stamp.time < state.warp_barriers[warp]);
}

[[noreturn]] void ReportRace(Stamp other, const char* other_kind, const Access& access) {
  ReportAccess(
      fmt::format("race with a {} by thread {} of {} block", other_kind, uint64_t{other.thread},
                  other.time < state.block_start ? "another" : "the same"),
      access);
}

inline void Record(History& history, const Access& access) {
  const Stamp now = {state.clock, state.thread, access.kind == Kind::kAtomic};
  if (access.kind != Kind::kWrite && history.write.time == 0) {
    ReportAccess("read of memory that was never written", access);
  }
  const bool follows_write = IsEarlier(history.write);
  if (!follows_write && !(now.atomic && history.write.atomic)) {
    ReportRace(history.write, "write", access);
  }
  if (access.kind == Kind::kRead) {
    history.reads[IsEarlier(history.reads[0]) ? 0 : 1] = now;
    return;
  }
  for (const Stamp read : history.reads) {
    if (!IsEarlier(read)) ReportRace(read, "read", access);
  }
  // The first of unordered atomics is kept, so that a later plain access still conflicts with it.
  if (follows_write) history.write = now;
}

inline void CheckBounds(const Access& access) {
  if (!state.device->Contains(access.address)) {
    ReportAccess("host pointer used on the device", access);
  }
  const size_t offset = state.device->OffsetOf(access.address);
  // No gap between allocations is shorter than this step.
  for (size_t done = 0; done < access.bytes; done += 256) {
    if (!state.device->IsAllocated(offset + done)) ReportAccess("out of bounds", access);
  }
  if (!state.device->IsAllocated(offset + access.bytes - 1)) ReportAccess("out of bounds", access);
}

void CheckDevice(const Access& access) {
  CheckBounds(access);
  const size_t offset = state.device->OffsetOf(access.address);
  for (size_t unit = offset / kUnit; unit * kUnit < offset + access.bytes; ++unit) {
    Record(state.device_history[unit], access);
  }
}

void CheckShared(const Access& access) {
  const size_t offset = static_cast<const std::byte*>(access.address) - state.shared.data();
  if (offset + access.bytes > state.shared.size()) ReportAccess("out of bounds", access);
  for (size_t unit = offset / kUnit; unit * kUnit < offset + access.bytes; ++unit) {
    History& history = state.shared_history[unit];
    if (history.write.time == 0) state.written_shared_units->push_back(unit);
    Record(history, access);
  }
}

bool IsBuiltIn(const void* address) {
  const auto is_in = [&](const auto& variable) {
    return Holds(std::as_bytes(std::span(&variable, 1)), address);
  };
  return is_in(threadIdx) || is_in(blockIdx) || is_in(blockDim) || is_in(gridDim);
}

inline void OnAccess(Kind kind, const void* address, size_t bytes, const void* instruction) {
  if (Holds(state.stack, address) || state.stack.empty()) return;
  const Access access = {kind, address, bytes, instruction, nullptr};
  if (Holds(state.shared, address)) {
    CheckShared(access);
  } else if (kind != Kind::kRead || !IsBuiltIn(address)) {
    CheckDevice(access);
  }
}

}  // namespace

void BeginTask() {
  state.shared = FindSharedMemory();
  if (state.device == nullptr) {
    state.device = &DeviceMemory::Get();
    state.device_history =
        static_cast<History*>(ReserveZeros(DeviceMemory::kCapacity / kUnit * sizeof(History)));
    state.shared_history = new History[state.shared.size() / kUnit + 1]();
    state.written_shared_units = new std::vector<size_t>;
  }
  state.task_start = ++state.clock;
  BeginBlock();
}

void BeginBlock() { state.block_start = ++state.clock; }

// Only what the block wrote is poisoned: the range may hold true thread-local variables too.
void EndBlock() {
  for (const size_t unit : *state.written_shared_units) {
    state.shared_history[unit] = {};
    std::memset(&state.shared[unit * kUnit], kPoison, kUnit);
  }
  state.written_shared_units->clear();
}

void NoteBlockBarrier() { state.block_barrier = ++state.clock; }

void NoteWarpBarrier(int warp) { state.warp_barriers[warp] = ++state.clock; }

void EnterThread(int thread, std::span<const std::byte> stack) {
  state.thread = thread;
  state.stack = stack;
}

void LeaveThread() {
  state.thread = 0;
  state.stack = {};
}

void CheckAllocated(const char* actor, const void* data, size_t bytes) {
  if (bytes > 0) CheckBounds({Kind::kRead, data, bytes, nullptr, actor});
}

void CheckRead(const char* actor, const void* data, size_t bytes) {
  if (bytes > 0) CheckDevice({Kind::kRead, data, bytes, nullptr, actor});
}

void CheckWrite(const char* actor, const void* data, size_t bytes) {
  if (bytes > 0) CheckDevice({Kind::kWrite, data, bytes, nullptr, actor});
}

void ForgetDeviceAccesses(size_t offset, size_t bytes) {
  if (state.device_history == nullptr) return;
  ResetToZeros(state.device_history + offset / kUnit, bytes / kUnit * sizeof(History));
}

float AtomicAdd(float* address, float value) {
  OnAccess(Kind::kAtomic, address, sizeof(float), __builtin_return_address(0));
  const float old = *address;
  *address = old + value;
  return old;
}

// NOLINTBEGIN(clang-diagnostic-reserved-*): the compiler calls these names.
#define STARMOE_ACCESS_HOOKS(bytes)                                      \
  void __tsan_read##bytes(void* address) {                               \
    OnAccess(Kind::kRead, address, bytes, __builtin_return_address(0));  \
  }                                                                      \
  void __tsan_write##bytes(void* address) {                              \
    OnAccess(Kind::kWrite, address, bytes, __builtin_return_address(0)); \
  }

extern "C" {
STARMOE_ACCESS_HOOKS(1)
STARMOE_ACCESS_HOOKS(2)
STARMOE_ACCESS_HOOKS(4)
STARMOE_ACCESS_HOOKS(8)
STARMOE_ACCESS_HOOKS(16)

void __tsan_read_range(void* address, size_t bytes) {
  OnAccess(Kind::kRead, address, bytes, __builtin_return_address(0));
}
void __tsan_write_range(void* address, size_t bytes) {
  OnAccess(Kind::kWrite, address, bytes, __builtin_return_address(0));
}
void __tsan_vptr_update(void* /*address*/, void* /*value*/) {}
void __tsan_init() {}
}
// NOLINTEND(clang-diagnostic-reserved-*)

}  // namespace starmoe::cuda_host
