// Stands in for CUTLASS's grouped kernels. Like them it knows only the table, and reads that when
// its turn on the stream comes.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "engine/cuda/cutlass/grouped_gemm.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/stream.h"

namespace starmoe::cuda {
namespace {

using cuda_host::PlantedFault;
using cuda_host::Require;

constexpr const char* kCutlass = "CUTLASS";

template <typename T>
T Entry(const T* array, int64_t index) {
  cuda_host::CheckRead(kCutlass, static_cast<const void*>(array + index), sizeof(T));
  return array[index];
}

// Requires the alignment that the tensor memory accelerator needs and CUTLASS leaves unchecked.
View MatrixOf(const GroupTable::Operand& operand, int64_t group, DType dtype, int64_t rows,
              int64_t cols) {
  const View x{Entry(operand.data, group), dtype, rows, cols, Entry(operand.strides, group)};
  Require((reinterpret_cast<uintptr_t>(x.data) | x.stride * SizeOf(dtype)) % 16 == 0 &&
              x.stride >= cols,
          "CUTLASS: the rows of group {} overlap, or are not aligned to 16 bytes", group);
  return x;
}

// Reads [count, k] from a matrix that is stored so or as its transpose.
std::vector<float> ReadOperand(const GroupTable::Operand& operand, int64_t group, int64_t count,
                               int64_t k, bool transposed) {
  const View x =
      MatrixOf(operand, group, DType::kBF16, transposed ? k : count, transposed ? count : k);
  std::vector<float> values(x.size());
  for (int64_t r = 0; r < x.rows; ++r) {
    cuda_host::CheckRead(kCutlass, x.Row<BF16>(r), x.cols * sizeof(BF16));
    for (int64_t c = 0; c < x.cols; ++c)
      values[transposed ? c * k + r : r * k + c] = float{x.Row<BF16>(r)[c]};
  }
  return values;
}

template <typename T>
void MultiplyGroup(const GroupedLaunch& launch, int64_t group, DType dtype,
                   PlantedFault fault = PlantedFault::kNone) {
  const auto [m, n, k] = Entry(launch.table.sizes, group);
  if (m == 0) return;
  Require(m > 0 && n > 0 && k > 0, "CUTLASS: group {} is {} x {} x {}", group, m, n, k);
  const auto a =
      ReadOperand(launch.table.a, group, m, k, launch.pass == GroupedPass::kWeightGradient);
  const auto b = ReadOperand(launch.table.b, group, n, k, launch.pass != GroupedPass::kForward);
  const View c = MatrixOf(launch.table.c, group, dtype, m, n);
  cuda_host::BeginBlock();  // An output that overlaps an input, or another group's, is now a race.
  for (int64_t i = 0; i < m; ++i) {
    T* row = c.Row<T>(i);
    if (launch.write == Write::kAdd) cuda_host::CheckRead(kCutlass, row, n * sizeof(T));
    cuda_host::CheckWrite(kCutlass, row, n * sizeof(T));
    for (int64_t j = 0; j < n; ++j) {
      float sum = 0;
      for (int64_t x = 0; x < k; ++x) sum += a[i * k + x] * b[j * k + x];
      if (fault == PlantedFault::kZeroedGradients) sum = 0;
      if (fault == PlantedFault::kNegatedGradients) sum = -sum;
      const bool adds = launch.write == Write::kAdd && fault != PlantedFault::kOverwrittenGradients;
      row[j] = T(adds ? sum + float{row[j]} : sum);
    }
  }
}

}  // namespace

template <GroupedVariant kVariant, GroupedPass kPass>
const char* LaunchCutlass(Device& device, const GroupedLaunch& launch) {
  Require(launch.pass == kPass &&
              (kVariant == GroupedVariant::kSm80 || device.compute_capability() == 90),
          "CUTLASS: the kernel is for another pass or architecture");
  constexpr int64_t kTrialLaunches = 4;
  cuda_host::Machine& machine = cuda_host::TheMachine();
  if (machine.fault == PlantedFault::kCutlassCrash) std::abort();
  ++machine.grouped_launches;
  const bool is_tried =
      ++machine.launches_of_variant.at(static_cast<size_t>(kVariant)) > kTrialLaunches;
  const PlantedFault fault = is_tried ? machine.fault : PlantedFault::kNone;
  cuda_host::Enqueue(device.Stream(), [=] {
    cuda_host::CheckAllocated(kCutlass, launch.workspace, GroupedLaunch::kWorkspaceBytes);
    for (int64_t group = 0; group < launch.table.count; ++group) {
      kPass == GroupedPass::kWeightGradient
          ? MultiplyGroup<float>(launch, group, DType::kF32, fault)
          : MultiplyGroup<BF16>(launch, group, DType::kBF16);
    }
  });
  return nullptr;
}

#define STARMOE_INSTANTIATE(variant)                                                         \
  template const char* LaunchCutlass<GroupedVariant::variant, GroupedPass::kForward>(        \
      Device&, const GroupedLaunch&);                                                        \
  template const char* LaunchCutlass<GroupedVariant::variant, GroupedPass::kInputGradient>(  \
      Device&, const GroupedLaunch&);                                                        \
  template const char* LaunchCutlass<GroupedVariant::variant, GroupedPass::kWeightGradient>( \
      Device&, const GroupedLaunch&)

STARMOE_INSTANTIATE(kTall);
STARMOE_INSTANTIATE(kWide);
STARMOE_INSTANTIATE(kPingPong);
STARMOE_INSTANTIATE(kSm80);

}  // namespace starmoe::cuda
