#pragma once

#include <cublasLt.h>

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
  // Texts bring ever new shapes, so the choices kept must be bounded.
  static constexpr size_t kMaxChoices = 1 << 15;

  // An expert's number of rows, which is a.rows, changes at every step. Asking the heuristic for
  // each would keep the host busy, so one answer serves all that round up to the same number.
  enum class Rows { kFixed, kVarying };

  explicit Cublas(Device& device);

  // Does GemmKernels::Gemm for views that are not empty. Returns false, having done nothing, if the
  // library has no algorithm for them.
  bool TryGemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write,
               Rows rows = Rows::kFixed);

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
  struct Problem {
    Operand left, right, result;
    int32_t multiprocessors;  // 0 for all.

    auto operator<=>(const Problem&) const = default;
  };
  using Choice = std::optional<cublasLtMatmulAlgo_t>;
  struct Descriptors;

  Problem ProblemOf(View a, Transposed a_form, View b, Transposed b_form, View c) const;
  Choice ChoiceFor(const Problem& problem);
  Choice AskHeuristic(const Problem& problem) const;
  bool Suits(const Choice& choice, Descriptors& descriptors) const;

  Device& device_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<Problem, Choice> choices_;
};

}  // namespace starmoe::cuda
