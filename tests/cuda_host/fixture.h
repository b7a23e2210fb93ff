#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "engine/cuda/device.h"
#include "tests/cuda_host/shim/machine.h"

namespace starmoe::cuda {

using cuda_host::TheMachine;
using cuda_host::ThreadOrder;

inline const auto kBothOrders = testing::Values(ThreadOrder::kForward, ThreadOrder::kReverse);

inline std::string NameOf(ThreadOrder order) {
  return order == ThreadOrder::kForward ? "Forward" : "Reverse";
}

// A device of the pretended machine, whose settings are restored afterwards.
class OnHost : public testing::Test {
 protected:
  ~OnHost() override { TheMachine() = {}; }

  View Unwritten(DType dtype, int64_t rows, int64_t cols) {
    void* data = buffers_.emplace_back(device_.Allocate(rows * cols * SizeOf(dtype))).get();
    return View::Of(data, dtype, rows, cols);
  }

  template <typename T>
  View Uploaded(DType dtype, int64_t rows, const std::vector<T>& values) {
    const View view = Unwritten(dtype, rows, values.size() / rows);
    device_.Upload(values.data(), view.data, values.size() * sizeof(T));
    device_.Synchronize();
    return view;
  }

  View Filled(int64_t rows, int64_t cols, float value) {
    return Uploaded(DType::kF32, rows, std::vector(rows * cols, value));
  }

  template <typename T = float>
  std::vector<T> Downloaded(View view) {
    std::vector<T> values(view.size());
    device_.Download(view.data, values.data(), values.size() * sizeof(T));
    return values;
  }

  Device device_{0, /*staging_bytes=*/8 << 20};

 private:
  std::vector<DeviceBuffer> buffers_;
};

}  // namespace starmoe::cuda
