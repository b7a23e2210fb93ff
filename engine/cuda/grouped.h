#pragma once

// The matmuls of all experts as one kernel, which finds their sizes on the device.

#include <cstdint>
#include <functional>

#include "engine/backend/kernels.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// What is computed for each group, in row-major matrices. The last has an fp32 result, others bf16.
enum class GroupedPass {
  kForward,         // c[rows] = a[rows] b_g^T
  kInputGradient,   // c[rows] = a[rows] b_g
  kWeightGradient,  // c_g = a[rows]^T b[rows]
};

// The arguments of GroupedGemm or GroupedOuterProduct.
struct GroupedCall {
  GroupedPass pass;
  View a, b, c;
  Groups groups;
  Write write = Write::kReplace;
};

// Arrays in the device's memory, with an entry for each group, as CUTLASS wants them.
struct GroupTable {
  struct Sizes {
    int32_t m, n, k;  // m is 0 for an empty group, which leaves it no tiles.
  };
  struct Operand {
    void** data;
    int64_t* strides;  // In elements.
  };

  int32_t count;
  Sizes* sizes;
  Operand a, b, c;
};

struct GroupedLaunch {
  static constexpr int64_t kWorkspaceBytes = 1 << 20;

  GroupedPass pass;
  Write write;
  GroupTable table;
  void* workspace;
};

// Multiplies what a table lists, or throws an Error that says why it cannot.
using GroupedKernel = std::function<void(Device&, const GroupedLaunch&)>;

struct NamedGroupedKernel {
  const char* name;  // A literal that starts with "CUTLASS".
  GroupedKernel kernel;
};

// Whether the call is in bf16 and not empty, with rows aligned to 16 bytes.
bool SuitsGroupedKernel(const GroupedCall& call);

// Fills a table from the call's offsets and hands it to the kernel. The host does not wait.
void RunGrouped(Device& device, const GroupedKernel& kernel, const GroupedCall& call);

// Runs `fast` and `plain` on awkward groups in every pass, and throws if their results differ.
using GroupedMatMul = std::function<void(const GroupedCall&)>;
void CompareGroupedMatMuls(Device& device, const GroupedMatMul& fast, const GroupedMatMul& plain);

}  // namespace starmoe::cuda
