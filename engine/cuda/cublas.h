#pragma once

#include <cublasLt.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "engine/backend/kernels.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// Row-major matmuls through cuBLASLt.
class Cublas {
 public:
  // Each row count of an expert is a problem of its own, so the choices kept must be bounded.
  static constexpr size_t kMaxChoices = 1 << 15;

  explicit Cublas(Device& device);

  // Does GemmKernels::Gemm for views that are not empty. Returns false, having done nothing, if the
  // library has no algorithm for them.
  bool TryGemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write);

 private:
  // All that the choice of an algorithm depends on, for each of the three matrices.
  struct Operand {
    cudaDataType type;
    int64_t rows, cols, leading;  // Column-major.
    uint32_t alignment;
    cublasOperation_t operation;

    Operand(View view, Transposed form);
    auto operator<=>(const Operand&) const = default;
  };
  using Problem = std::array<Operand, 3>;
  using Choice = std::optional<cublasLtMatmulAlgo_t>;
  struct Descriptors;

  const Choice& ChoiceFor(const Problem& problem, Descriptors& descriptors);
  Choice AskHeuristic(const Problem& problem, Descriptors& descriptors) const;

  Device& device_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<Problem, Choice> choices_;
};

}  // namespace starmoe::cuda
