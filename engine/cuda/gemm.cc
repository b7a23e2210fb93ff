#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cuda/cublas.h"
#include "engine/cuda/grouped_choice.h"
#include "engine/cuda/kernel_sets.h"

namespace starmoe::cuda {
namespace {

// The matrix of one group, among those that `stack` holds one above the other.
View MatrixOfGroup(View stack, const Groups& groups, int64_t group) {
  const int64_t rows = stack.rows / groups.count();
  return stack.Rows(group * rows, rows);
}

View RowsOfGroup(View x, const std::vector<int32_t>& offsets, int64_t group) {
  return x.Rows(offsets[group], offsets[group + 1] - offsets[group]);
}

class CudaGemm final : public GemmKernels {
 public:
  CudaGemm(Device& device, std::vector<NamedGroupedKernel> grouped)
      : device_(device),
        cublas_(device),
        grouped_(device, std::move(grouped), [this](const GroupedCall& call) { OneByOne(call); }) {}

  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    device_.NoteImplementation("");
    Multiply(a, a_form, b, b_form, c, write);
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    Run({b_form == Transposed::kYes ? GroupedPass::kForward : GroupedPass::kInputGradient, a, b, c,
         groups});
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    Run({GroupedPass::kWeightGradient, a, b, c, groups, write});
  }

 private:
  // If any group of a call falls back to the plain kernel, the call is reported as plain.
  void Multiply(View a, Transposed a_form, View b, Transposed b_form, View c, Write write,
                Cublas::Rows rows = Cublas::Rows::kFixed) {
    if (c.size() == 0) return;
    if (a.size() == 0) {
      if (write == Write::kReplace) Fill(device_, c, 0);
      return;
    }
    if (cublas_.TryGemm(a, a_form, b, b_form, c, write, rows)) {
      if (*device_.last_implementation() == 0) device_.NoteImplementation("cuBLASLt");
      return;
    }
    if (!std::exchange(warned_of_cublas_, true)) {
      Warn(
          "cuBLASLt has no algorithm for a {} matmul of [{}, {}] and [{}, {}]; such matmuls use "
          "a much slower kernel",
          Name(a.dtype), a.rows, a.cols, b.rows, b.cols);
    }
    PlainGemm(device_, a, a_form, b, b_form, c, write);
    device_.NoteImplementation("plain");
  }

  void Run(const GroupedCall& call) {
    if (const NamedGroupedKernel* fast =
            SuitsGroupedKernel(call) && grouped_.has_kernels() ? grouped_.For(call) : nullptr) {
      RunGrouped(device_, fast->kernel, call);
      device_.NoteImplementation(fast->name);
      return;
    }
    if (grouped_.has_kernels() && call.a.dtype == DType::kBF16 && call.a.size() > 0 &&
        !std::exchange(warned_of_widths_, true)) {
      Warn("experts run one by one in cuBLASLt where their widths are not multiples of 8");
    }
    OneByOne(call);
  }

  void OneByOne(const GroupedCall& call) {
    const auto& [pass, a, b, c, groups, write] = call;
    const std::vector<int32_t> offsets = HostOffsets(groups, a.rows);
    device_.NoteImplementation("");
    for (int64_t group = 0; group < groups.count(); ++group) {
      const auto rows = [&](View x) { return RowsOfGroup(x, offsets, group); };
      if (pass == GroupedPass::kWeightGradient) {
        Multiply(rows(a), Transposed::kYes, rows(b), Transposed::kNo,
                 MatrixOfGroup(c, groups, group), write, Cublas::Rows::kVarying);
      } else {
        Multiply(rows(a), Transposed::kNo, MatrixOfGroup(b, groups, group),
                 pass == GroupedPass::kForward ? Transposed::kYes : Transposed::kNo, rows(c), write,
                 Cublas::Rows::kVarying);
      }
    }
  }

  // Waits for the device, unless an earlier matmul of the layer has read the offsets.
  std::vector<int32_t> HostOffsets(const Groups& groups, int64_t rows) {
    std::vector<int32_t> uncached;
    std::vector<int32_t>& offsets = groups.host_offsets ? *groups.host_offsets : uncached;
    if (offsets.empty()) {
      offsets.resize(groups.offsets.cols);
      device_.Download(groups.offsets.data, offsets.data(), offsets.size() * sizeof(int32_t));
    }
    STARMOE_CHECK(offsets.front() == 0 && std::ranges::is_sorted(offsets) && offsets.back() <= rows,
                  "the groups do not divide {} rows", rows);
    return offsets;
  }

  Device& device_;
  Cublas cublas_;
  GroupedChoice grouped_;
  bool warned_of_cublas_ = false, warned_of_widths_ = false;
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels(Device& device,
                                            std::vector<NamedGroupedKernel> grouped) {
  return std::make_unique<CudaGemm>(device, std::move(grouped));
}

}  // namespace starmoe::cuda
