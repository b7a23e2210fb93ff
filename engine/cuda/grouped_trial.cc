#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/random.h"
#include "engine/cuda/grouped.h"

namespace starmoe::cuda {
namespace {

constexpr int64_t kNarrow = 72, kWide = 264;

// Empty groups first, between and last, and sizes on both sides of a tile's. Then so many small
// ones that every block must pass from group to group.
std::vector<int32_t> AwkwardOffsets(int multiprocessors) {
  std::vector<int32_t> offsets = {0, 0, 1, 128, 128, 257};
  for (int i = 0; i < multiprocessors; ++i) offsets.push_back(offsets.back() + (i + 2) % 5);
  offsets.push_back(offsets.back());
  return offsets;
}

// Entries are -1, 0 or 1, so every sum is exact in bf16, in any order.
class GroupedTrial {
 public:
  explicit GroupedTrial(Device& device) : device_(device) {}

  template <typename T>
  View Uploaded(DType dtype, int64_t rows, const std::vector<T>& values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    void* data = buffers_.emplace_back(device_.Allocate(bytes)).get();
    device_.Upload(values.data(), data, bytes);
    return View::Of(data, dtype, rows, std::ssize(values) / rows);
  }

  // The values depend only on the name.
  template <typename T>
  View Drawn(const char* name, int64_t rows, int64_t cols) {
    const Random random(0, name);
    std::vector<T> values(rows * cols);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = T(static_cast<float>(random.Bits(i) % 3) - 1);
    return Uploaded(sizeof(T) == sizeof(BF16) ? DType::kBF16 : DType::kF32, rows, values);
  }

  // What `matmul` leaves in an output of T. One that is to be replaced starts as NaN.
  template <typename T>
  std::vector<T> ResultOf(const GroupedMatMul& matmul, GroupedCall call, int64_t rows) {
    call.c = Drawn<T>("c", rows, kWide);
    std::vector<T> result(call.c.size());
    const auto bytes = static_cast<int64_t>(result.size() * sizeof(T));
    if (call.write == Write::kReplace) device_.SetBytes(call.c.data, 0xff, bytes);
    matmul(call);
    device_.Download(call.c.data, result.data(), bytes);
    return result;
  }

 private:
  Device& device_;
  std::vector<DeviceBuffer> buffers_;
};

}  // namespace

void CompareGroupedMatMuls(Device& device, const GroupedMatMul& fast, const GroupedMatMul& plain) {
  GroupedTrial trial(device);
  const std::vector<int32_t> offsets = AwkwardOffsets(device.multiprocessors());
  const Groups groups{trial.Uploaded(DType::kI32, 1, offsets)};
  const int64_t count = groups.count(), all_rows = offsets.back() + 3;  // Some are in no group.
  const View a = trial.Drawn<BF16>("a", all_rows, kNarrow);
  const auto compare = [&]<typename T>(T, const char* name, GroupedPass pass, View b, int64_t rows,
                                       Write write) {
    const GroupedCall call{pass, a, b, {}, groups, write};
    const auto same = [](T left, T right) {
      const float x{left}, y{right};
      return x == y || (std::isnan(x) && std::isnan(y));
    };
    if (std::ranges::equal(trial.ResultOf<T>(fast, call, rows),
                           trial.ResultOf<T>(plain, call, rows), same))
      return;
    Fail(ErrorCode::kInternal, "in a trial, CUTLASS's {} differed from cuBLASLt's", name);
  };
  compare(BF16(), "output", GroupedPass::kForward, trial.Drawn<BF16>("b", count * kWide, kNarrow),
          all_rows, Write::kReplace);
  compare(BF16(), "gradient of the inputs", GroupedPass::kInputGradient,
          trial.Drawn<BF16>("b", count * kNarrow, kWide), all_rows, Write::kReplace);
  for (const Write write : {Write::kReplace, Write::kAdd}) {
    compare(0.0F, "gradient of the weights", GroupedPass::kWeightGradient,
            trial.Drawn<BF16>("b", all_rows, kWide), count * kNarrow, write);
  }
}

}  // namespace starmoe::cuda
