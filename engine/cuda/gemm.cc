#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/cuda/cublas.h"
#include "engine/cuda/families.h"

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
  explicit CudaGemm(Device& device) : device_(device), cublas_(device) {}

  void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) override {
    if (c.size() == 0) return;
    if (a.size() == 0) {
      if (write == Write::kReplace) Fill(device_, c, 0);
      return;
    }
    if (cublas_.TryGemm(a, a_form, b, b_form, c, write)) return;
    if (!std::exchange(warned_, true)) {
      Warn(
          "cuBLASLt has no algorithm for a {} product of [{}, {}] and [{}, {}]; such products use "
          "a much slower kernel",
          Name(a.dtype), a.rows, a.cols, b.rows, b.cols);
    }
    PlainGemm(device_, a, a_form, b, b_form, c, write);
  }

  void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) override {
    const std::vector<int32_t> offsets = HostOffsets(groups, a.rows);
    for (int64_t group = 0; group < groups.count(); ++group) {
      Gemm(RowsOfGroup(a, offsets, group), Transposed::kNo, MatrixOfGroup(b, groups, group), b_form,
           RowsOfGroup(c, offsets, group), Write::kReplace);
    }
  }

  void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) override {
    const std::vector<int32_t> offsets = HostOffsets(groups, a.rows);
    for (int64_t group = 0; group < groups.count(); ++group) {
      Gemm(RowsOfGroup(a, offsets, group), Transposed::kYes, RowsOfGroup(b, offsets, group),
           Transposed::kNo, MatrixOfGroup(c, groups, group), write);
    }
  }

 private:
  // Waits for the device, unless an earlier product of the layer has read them.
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
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<GemmKernels> NewGemmKernels(Device& device) {
  return std::make_unique<CudaGemm>(device);
}

}  // namespace starmoe::cuda
