#pragma once

// Checks a back end's kernels against the reference back end.

#include <functional>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace starmoe {

namespace selftest {
class Trial;
}

// One kernel call on seeded inputs.
struct KernelCase {
  std::string name;     // An identifier that starts with the kernel: "Gemm_NT_33x17x9_bf16".
  bool large;           // Crosses the tiles of a tuned back end; too slow for an emulated device.
  Precision precision;  // It gives the type of the views for which the contract leaves that open.
  bool unaligned;       // Repeats the call with each buffer in turn aligned only to its element.
  std::function<void(selftest::Trial&)> call;
  std::string family;  // The group that `selftest --family` selects, such as "attention".
};

const std::vector<KernelCase>& KernelCases();

struct CaseResult {
  bool passed;
  double error;        // The worst error over its tolerance; infinite for a fault of another kind.
  std::string detail;  // Where the worst error was, with both values; or what the back end threw.
};

// Outputs must be within tolerance. Every other byte must be unchanged: inputs, the gaps of strided
// views, and a red zone on each side of every buffer.
CaseResult RunKernelCase(const KernelCase& kernel_case, Backend& device);

}  // namespace starmoe
