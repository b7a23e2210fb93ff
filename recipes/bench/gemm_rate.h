#pragma once

#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

struct GemmRate {
  DType dtype;
  int64_t size;
  double flops_per_second;
};

// Times the vendor's library on a large square matmul: the size and form that it does best. A
// shared machine's speed drifts, so the samples should be taken between the steps they judge.
class GemmMeter {
 public:
  GemmMeter(Device& device, DType dtype);

  void Sample();
  GemmRate Median() const;

 private:
  struct Gemm {
    Tensor a, b, c;
    Transposed b_form;

    double Seconds() const;
    double Flops() const { return 2.0 * static_cast<double>(a.size() * c.cols()); }
  };

  Gemm gemm_;
  std::vector<double> seconds_;
};

}  // namespace starmoe
