#include "engine/cuda/cublas.h"

#include <algorithm>
#include <bit>

#include "engine/base/error.h"

namespace starmoe::cuda {
namespace {

// NVIDIA recommends this size for Hopper.
constexpr uint64_t kWorkspaceBytes = 32 << 20;

void CheckCublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kResourceExhausted : ErrorCode::kInternal,
       "cuBLASLt failed in {}: {}", call, cublasLtGetStatusString(status));
}

template <typename Value>
void Prefer(cublasLtMatmulPreferenceOpaque_t& preference,
            cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
  CheckCublas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
              "cublasLtMatmulPreferenceSetAttribute");
}

// Rounds up to one of eight sizes between powers of two, and to at least 64.
int64_t RoundedRows(int64_t rows) {
  return RoundUp(rows, std::max<int64_t>(64, std::bit_floor(static_cast<uint64_t>(rows)) / 8));
}

}  // namespace

// Read as column-major, a row-major matrix is its own transpose.
Cublas::Operand::Operand(View view, Transposed form)
    : type(IsBf16Float(view.dtype) ? CUDA_R_16BF : CUDA_R_32F),
      rows(view.cols),
      cols(view.rows),
      leading(view.contiguous() ? view.cols : view.stride),
      operation(form == Transposed::kYes ? CUBLAS_OP_T : CUBLAS_OP_N) {
  // The alignment is one that every row has, so it does not depend on where a group starts.
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(view.data) | leading * SizeOf(view.dtype) | 256;
  alignment = 1U << std::countr_zero(bits);
}

// The descriptors live on the stack, so they need no allocation and no release.
struct Cublas::Descriptors {
  cublasLtMatmulDescOpaque_t matmul;
  cublasLtMatrixLayoutOpaque_t left, right, result;

  explicit Descriptors(const Problem& problem) {
    // TF32 would be a compute type of its own.
    CheckCublas(cublasLtMatmulDescInit(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                "cublasLtMatmulDescInit");
    Set(CUBLASLT_MATMUL_DESC_TRANSA, problem.left.operation);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, problem.right.operation);
    if (problem.multiprocessors > 0)
      Set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, problem.multiprocessors);
    Describe(problem.left, left);
    Describe(problem.right, right);
    Describe(problem.result, result);
  }

  void Set(cublasLtMatmulDescAttributes_t attribute, int32_t value) {
    CheckCublas(cublasLtMatmulDescSetAttribute(&matmul, attribute, &value, sizeof(value)),
                "cublasLtMatmulDescSetAttribute");
  }

  static void Describe(const Operand& x, cublasLtMatrixLayoutOpaque_t& layout) {
    CheckCublas(cublasLtMatrixLayoutInit(&layout, x.type, x.rows, x.cols, x.leading),
                "cublasLtMatrixLayoutInit");
  }
};

Cublas::Cublas(Device& device) : device_(device) {
  device_.MakeCurrent();
  cublasLtHandle_t handle = nullptr;
  CheckCublas(cublasLtCreate(&handle), "cublasLtCreate");
  handle_.reset(handle);
  device_.Scratch(kWorkspaceBytes);  // Reserved before the tensors can take all the memory.
}

Cublas::Choice Cublas::AskHeuristic(const Problem& problem) const {
  Descriptors descriptors(problem);
  cublasLtMatmulPreferenceOpaque_t preference;
  CheckCublas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  Prefer(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.left.alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.right.alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.result.alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.result.alignment);
  if (problem.result.type == CUDA_R_16BF) {
    // The other schemes would round the partial sums of a split matmul to bf16.
    Prefer(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }

  cublasLtMatmulHeuristicResult_t best = {};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), &descriptors.matmul, &descriptors.left, &descriptors.right,
      &descriptors.result, &descriptors.result, &preference, 1, &best, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  CheckCublas(status, "cublasLtMatmulAlgoGetHeuristic");
  if (count == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  return best.algo;
}

Cublas::Choice Cublas::ChoiceFor(const Problem& problem) {
  if (const auto known = choices_.find(problem); known != choices_.end()) return known->second;
  if (choices_.size() == kMaxChoices) choices_.clear();
  return choices_[problem] = AskHeuristic(problem);
}

bool Cublas::Suits(const Choice& choice, Descriptors& descriptors) const {
  cublasLtMatmulHeuristicResult_t result = {};
  return choice &&
         cublasLtMatmulAlgoCheck(handle_.get(), &descriptors.matmul, &descriptors.left,
                                 &descriptors.right, &descriptors.result, &descriptors.result,
                                 &*choice, &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= kWorkspaceBytes;
}

// The library is column-major, so it is asked for c^T = b^T a^T.
Cublas::Problem Cublas::ProblemOf(View a, Transposed a_form, View b, Transposed b_form,
                                  View c) const {
  const int free = device_.free_multiprocessors();
  return {Operand(b, b_form), Operand(a, a_form), Operand(c, Transposed::kNo),
          free < device_.multiprocessors() ? free : 0};
}

bool Cublas::TryGemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write,
                     Rows rows) {
  cudaStream_t stream = device_.Stream();
  const Problem problem = ProblemOf(a, a_form, b, b_form, c);
  Descriptors descriptors(problem);
  Choice choice;
  if (rows == Rows::kVarying) {
    Problem rounded = problem;
    rounded.right.cols = (a_form == Transposed::kYes ? rounded.left : rounded.result).cols =
        RoundedRows(a.rows);
    choice = ChoiceFor(rounded);
  }
  if (!Suits(choice, descriptors)) choice = ChoiceFor(problem);
  if (!choice) return false;
  const float alpha = 1;
  const float beta = write == Write::kAdd ? 1 : 0;
  CheckCublas(cublasLtMatmul(handle_.get(), &descriptors.matmul, &alpha, b.data, &descriptors.left,
                             a.data, &descriptors.right, &beta, c.data, &descriptors.result, c.data,
                             &descriptors.result, &*choice, device_.Scratch(kWorkspaceBytes),
                             kWorkspaceBytes, stream),
              "cublasLtMatmul");
  return true;
}

}  // namespace starmoe::cuda
