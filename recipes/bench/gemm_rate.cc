#include "recipes/bench/gemm_rate.h"

#include "engine/base/random.h"
#include "recipes/bench/timing.h"

namespace starmoe {

double GemmMeter::Gemm::Seconds() const {
  return SecondsOf([&] {
    a.backend().LibraryGemm(a.view(), b.view(), b_form, c.view());
    a.backend().Synchronize();
  });
}

// The size doubles until a matmul takes long enough, and the last two sizes compete.
GemmMeter::GemmMeter(Device& device, DType dtype) {
  constexpr int64_t kLargest = 8192;
  constexpr double kLongEnough = 0.03;
  const Random random(0, "matmul");  // A GPU would multiply zeros at a higher clock.
  double best_rate = 0, shortest = 0;
  for (int64_t size = 128; size <= kLargest && shortest < kLongEnough; size *= 2) {
    std::vector<float> values(size * size);
    for (size_t i = 0; i < values.size(); ++i) values[i] = random.Uniform(i) - 0.5F;
    const Tensor a = Tensor::FromFloats(device, {size, size}, values, dtype);
    const Tensor b = a.EmptyLike(), c = a.EmptyLike();
    b.Assign(a);
    if (best_rate > 0 && gemm_.a.rows() < size / 2) best_rate = 0;
    shortest = HUGE_VAL;
    for (const Transposed form : {Transposed::kNo, Transposed::kYes}) {
      const Gemm matmul{a, b, c, form};
      const double seconds = std::min({matmul.Seconds(), matmul.Seconds(), matmul.Seconds()});
      shortest = std::min(shortest, seconds);
      if (matmul.Flops() / seconds <= best_rate) continue;
      best_rate = matmul.Flops() / seconds;
      gemm_ = matmul;
    }
  }
}

void GemmMeter::Sample() {
  constexpr double kLeastSeconds = 0.1;
  for (double spent = 0; spent < kLeastSeconds;) spent += seconds_.emplace_back(gemm_.Seconds());
}

GemmRate GemmMeter::Median() const {
  return {gemm_.a.dtype(), gemm_.a.rows(), gemm_.Flops() / QuantileOf(seconds_, 0.5)};
}

}  // namespace starmoe
