#include "engine/cuda/cublas.h"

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
    SetOperation(CUBLASLT_MATMUL_DESC_TRANSA, problem[0].operation);
    SetOperation(CUBLASLT_MATMUL_DESC_TRANSB, problem[1].operation);
    Describe(problem[0], left);
    Describe(problem[1], right);
    Describe(problem[2], result);
  }

  void SetOperation(cublasLtMatmulDescAttributes_t attribute, int32_t operation) {
    CheckCublas(cublasLtMatmulDescSetAttribute(&matmul, attribute, &operation, sizeof(operation)),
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

Cublas::Choice Cublas::AskHeuristic(const Problem& problem, Descriptors& descriptors) const {
  cublasLtMatmulPreferenceOpaque_t preference;
  CheckCublas(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  Prefer(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem[0].alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem[1].alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem[2].alignment);
  Prefer(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem[2].alignment);
  if (problem[2].type == CUDA_R_16BF) {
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

const Cublas::Choice& Cublas::ChoiceFor(const Problem& problem, Descriptors& descriptors) {
  if (const auto known = choices_.find(problem); known != choices_.end()) return known->second;
  if (choices_.size() == kMaxChoices) choices_.clear();
  return choices_[problem] = AskHeuristic(problem, descriptors);
}

bool Cublas::TryGemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  cudaStream_t stream = device_.Stream();
  // The library is column-major, so it is asked for c^T = b^T a^T.
  const Problem problem = {Operand(b, b_form), Operand(a, a_form), Operand(c, Transposed::kNo)};
  Descriptors descriptors(problem);
  const Choice& choice = ChoiceFor(problem, descriptors);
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
