#include <cstddef>

#include "engine/cuda/grid.cuh"
#include "engine/cuda/grouped.h"
#include "engine/cuda/pack.cuh"

namespace starmoe::cuda {
namespace {

// Where an operand's matrices lie: cut by the offsets, or stacked at equal steps.
struct Placement {
  char* data;
  int64_t stride, row_bytes;
  int64_t stacked_rows;  // 0 if cut.

  __device__ void Enter(const GroupTable::Operand& to, int64_t group, int64_t first_row) const {
    to.data[group] = data + (stacked_rows > 0 ? group * stacked_rows : first_row) * row_bytes;
    to.strides[group] = stride;
  }
};

Placement PlacementOf(View x, int64_t stacked_rows = 0) {
  return {static_cast<char*>(x.data), x.stride, x.stride * SizeOf(x.dtype), stacked_rows};
}

// `fixed` has 0 for the size that is the group's count of rows.
__global__ void FillTableKernel(const int32_t* offsets, GroupTable::Sizes fixed, Placement a,
                                Placement b, Placement c, GroupTable table) {
  for (const int64_t group : AmongThreads(table.count)) {
    const int32_t first = offsets[group], rows = offsets[group + 1] - first;
    table.sizes[group].m = fixed.m > 0 && rows > 0 ? fixed.m : rows;
    table.sizes[group].n = fixed.n;
    table.sizes[group].k = fixed.k > 0 ? fixed.k : rows;
    a.Enter(table.a, group, first);
    b.Enter(table.b, group, first);
    c.Enter(table.c, group, first);
  }
}

__global__ void ZeroEmptyGroupsKernel(const int32_t* offsets, int64_t count, Matrix<float> c) {
  constexpr int kWide = kWidest<float>;
  const int64_t rows = c.rows / count;
  for (int64_t group = 0; group < count; ++group) {
    if (offsets[group] < offsets[group + 1]) continue;
    ForEachCell<kWide>(rows, c.cols, [&](int64_t row, int64_t col) {
      Store(Floats<kWide>{}, c.At(group * rows + row, col));
    });
  }
}

GroupedLaunch LayOutInScratch(Device& device, const GroupedCall& call) {
  constexpr int64_t kArrays = 7, kAlignment = 256;
  const auto count = static_cast<int32_t>(call.groups.count());
  const int64_t array_bytes = RoundUp(count * int64_t{sizeof(GroupTable::Sizes)}, kAlignment);
  auto* memory = static_cast<std::byte*>(
      device.Scratch(GroupedLaunch::kWorkspaceBytes + kArrays * array_bytes));
  const auto array = [&](int64_t i) -> void* {
    return memory + GroupedLaunch::kWorkspaceBytes + i * array_bytes;
  };
  const auto operand = [&](int64_t i) {
    return GroupTable::Operand{static_cast<void**>(array(i)), static_cast<int64_t*>(array(i + 1))};
  };
  return {call.pass,
          call.write,
          {count, static_cast<GroupTable::Sizes*>(array(0)), operand(1), operand(3), operand(5)},
          memory};
}

}  // namespace

bool SuitsGroupedKernel(const GroupedCall& call) {
  for (const View& x : {call.a, call.b, call.c}) {
    if (x.size() == 0 || x.stride != x.cols) return false;
  }
  return call.a.dtype == DType::kBF16 && DividesIntoPacks(kWidest<Bf16>, {call.a, call.b, call.c});
}

void RunGrouped(Device& device, const GroupedKernel& kernel, const GroupedCall& call) {
  const GroupedLaunch launch = LayOutInScratch(device, call);
  const int64_t count = call.groups.count();
  const int32_t* offsets = call.groups.offsets.Row<int32_t>();
  const auto width = static_cast<int32_t>(call.a.cols), n = static_cast<int32_t>(call.c.cols);
  const auto fill = [&](GroupTable::Sizes fixed, Placement b, Placement c) {
    Launch(device, FillTableKernel, ThreadForEach(device, count), offsets, fixed,
           PlacementOf(call.a), b, c, launch.table);
  };
  if (call.pass != GroupedPass::kWeightGradient) {
    fill({0, n, width}, PlacementOf(call.b, call.b.rows / count), PlacementOf(call.c));
  } else {
    fill({width, n, 0}, PlacementOf(call.b), PlacementOf(call.c, width));
    if (call.write == Write::kReplace) {
      Launch(device, ZeroEmptyGroupsKernel, {device.multiprocessors()}, offsets, count, call.c);
    }
  }
  kernel(device, launch);
}

}  // namespace starmoe::cuda
