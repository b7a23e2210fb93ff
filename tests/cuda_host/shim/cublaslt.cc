// The calls to cuBLASLt that the back end makes, held to the rules that NVIDIA documents.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "engine/base/dtype.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/memory.h"
#include "tests/cuda_host/shim/stream.h"

// NOLINTNEXTLINE(readability-identifier-naming): cublasLtHandle_t points to this.
struct cublasLtContext {};

namespace starmoe::cuda_host {
namespace {

constexpr const char* kActor = "cublasLtMatmul";

// These four are kept in the library's opaque structures.

struct Layout {  // Column-major.
  cudaDataType type;
  int64_t rows, cols, leading;

  int64_t element_bytes() const { return type == CUDA_R_16BF ? 2 : 4; }
  bool operator==(const Layout&) const = default;
};

struct Operation {
  cublasOperation_t a = CUBLAS_OP_N;
  cublasOperation_t b = CUBLAS_OP_N;
  int32_t multiprocessors = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // A, B, C and D, in bytes.
};

// It fits only the problem that it was chosen for, but perhaps with other numbers of columns, and
// relies on all that the preference promised.
struct Algorithm {
  uint64_t problem_hash;
  Preference preference;
};

template <typename Contents, typename Opaque>
cublasStatus_t Pack(const Contents& contents, Opaque* opaque) {
  static_assert(sizeof(Contents) <= sizeof(Opaque));
  std::memcpy(opaque->data, &contents, sizeof(Contents));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Contents, typename Opaque>
Contents Unpack(const Opaque* opaque) {
  Contents contents;
  std::memcpy(static_cast<void*>(&contents), opaque->data, sizeof(Contents));
  return contents;
}

template <typename Field>
void SetAttribute(Field& field, const void* value, size_t bytes) {
  Require(bytes == sizeof(Field), "a cuBLASLt attribute of {} bytes was given {}", sizeof(Field),
          bytes);
  std::memcpy(&field, value, bytes);
}

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  int64_t depth() const { return operation.a == CUBLAS_OP_N ? a.cols : a.rows; }

  uint64_t Hash() const {
    uint64_t hash = 2 * operation.a + operation.b;
    for (const Layout& layout : {a, b, c, d}) {
      for (const int64_t part :
           {int64_t{layout.type}, layout.rows,
            TheMachine().cublas_algorithms_generalize ? 0 : layout.cols, layout.leading}) {
        hash = hash * 1000003 + part;
      }
    }
    return hash;
  }
};

Problem ValidProblem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                     const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  Require(handle != nullptr, "cuBLASLt was given no handle");
  const Problem p = {Unpack<Operation>(operation), Unpack<Layout>(layouts[0]),
                     Unpack<Layout>(layouts[1]), Unpack<Layout>(layouts[2]),
                     Unpack<Layout>(layouts[3])};
  const bool a_plain = p.operation.a == CUBLAS_OP_N;
  const bool b_plain = p.operation.b == CUBLAS_OP_N;
  Require((a_plain ? p.a.rows : p.a.cols) == p.d.rows &&
              (b_plain ? p.b.cols : p.b.rows) == p.d.cols &&
              (b_plain ? p.b.rows : p.b.cols) == p.depth(),
          "cuBLASLt: the extents of A, B and D do not agree");
  Require(p.c == p.d, "cuBLASLt: C and D of different layouts are not modelled");
  Require(p.a.type == p.b.type && (p.d.type == p.a.type || p.d.type == CUDA_R_32F),
          "cuBLASLt: that combination of types is not in its table");
  return p;
}

// The matrix after its operation, by rows.
std::vector<float> ReadMatrix(const void* data, const Layout& layout, bool transposed) {
  std::vector<float> values(layout.rows * layout.cols);
  for (int64_t col = 0; col < layout.cols; ++col) {
    const void* column =
        static_cast<const char*>(data) + col * layout.leading * layout.element_bytes();
    CheckRead(kActor, column, layout.rows * layout.element_bytes());
    for (int64_t row = 0; row < layout.rows; ++row) {
      values[transposed ? col * layout.rows + row : row * layout.cols + col] =
          layout.type == CUDA_R_16BF ? float(static_cast<const BF16*>(column)[row])
                                     : static_cast<const float*>(column)[row];
    }
  }
  return values;
}

void WriteMatrix(const std::vector<float>& values, const Layout& layout, void* data) {
  for (int64_t col = 0; col < layout.cols; ++col) {
    void* column = static_cast<char*>(data) + col * layout.leading * layout.element_bytes();
    CheckWrite(kActor, column, layout.rows * layout.element_bytes());
    for (int64_t row = 0; row < layout.rows; ++row) {
      const float value = values[row * layout.cols + col];
      if (layout.type == CUDA_R_16BF) {
        static_cast<BF16*>(column)[row] = BF16(value);
      } else {
        static_cast<float*>(column)[row] = value;
      }
    }
  }
}

void Multiply(const Problem& p, float alpha, const void* a, const void* b, float beta,
              const void* c, void* d) {
  const std::vector<float> left = ReadMatrix(a, p.a, p.operation.a != CUBLAS_OP_N);
  const std::vector<float> right = ReadMatrix(b, p.b, p.operation.b == CUBLAS_OP_N);
  BeginBlock();  // An output that overlaps A or B is now a race.
  std::vector<float> result =
      beta == 0 ? std::vector<float>(p.d.rows * p.d.cols) : ReadMatrix(c, p.c, false);
  const int64_t depth = p.depth();
  for (int64_t row = 0; row < p.d.rows; ++row) {
    for (int64_t col = 0; col < p.d.cols; ++col) {
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += left[row * depth + k] * right[col * depth + k];
      float& value = result[row * p.d.cols + col];
      value = alpha * sum + beta * value;
    }
  }
  WriteMatrix(result, p.d, d);
}

// Spoils the start of the workspace, so that nothing can count on keeping data there.
void UseWorkspace(void* workspace, size_t bytes) {
  CheckAllocated(kActor, workspace, bytes);
  const size_t spoiled = std::min<size_t>(bytes, 256);
  CheckWrite(kActor, workspace, spoiled);
  if (spoiled > 0) std::memset(workspace, kPoison, spoiled);
}

bool IsAligned(const void* pointer, uint32_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): parameters are named as in NVIDIA's header.
extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "an error of the host execution";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  *lightHandle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  delete lightHandle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t /*size*/,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  const Layout layout = {type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld};
  Require(type == CUDA_R_32F || type == CUDA_R_16BF, "cuBLASLt: that type is not modelled");
  Require(layout.rows > 0 && layout.cols > 0, "cuBLASLt: an empty matrix");
  Require(ld >= layout.rows, "cuBLASLt: leading dimension {} for {} rows", ld, rows);
  return Pack(layout, matLayout);
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t /*size*/,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  Require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
          "cuBLASLt: matmuls must be computed in true fp32");
  return Pack(Operation(), matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  auto operation = Unpack<Operation>(matmulDesc);
  if (attr == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET) {
    SetAttribute(operation.multiprocessors, buf, sizeInBytes);
    return Pack(operation, matmulDesc);
  }
  Require(attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB,
          "cuBLASLt: that attribute of a matmul is not modelled");
  SetAttribute(attr == CUBLASLT_MATMUL_DESC_TRANSA ? operation.a : operation.b, buf, sizeInBytes);
  return Pack(operation, matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref,
                                                     size_t /*size*/) {
  return Pack(Preference(), pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  auto preference = Unpack<Preference>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
    SetAttribute(preference.workspace_bytes, buf, sizeInBytes);
  } else if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    SetAttribute(preference.reduction_schemes, buf, sizeInBytes);
  } else {
    const int matrix = attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    Require(matrix >= 0 && matrix < 4, "cuBLASLt: that preference is not modelled");
    SetAttribute(preference.alignments[matrix], buf, sizeInBytes);
  }
  return Pack(preference, pref);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  Require(requestedAlgoCount > 0, "cuBLASLt: no algorithm was requested");
  const Problem problem = ValidProblem(lightHandle, operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  ++TheMachine().heuristic_queries;
  *returnAlgoCount = TheMachine().cublas_has_algorithms ? 1 : 0;
  if (*returnAlgoCount == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Algorithm algorithm = {problem.Hash(), Unpack<Preference>(preference)};
  heuristicResultsArray[0] = {.workspaceSize = algorithm.preference.workspace_bytes,
                              .state = CUBLAS_STATUS_SUCCESS};
  return Pack(algorithm, &heuristicResultsArray[0].algo);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle,
                                       cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t* algo,
                                       cublasLtMatmulHeuristicResult_t* result) {
  const Problem problem = ValidProblem(lightHandle, operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  const auto [problem_hash, preference] = Unpack<Algorithm>(algo);
  result->workspaceSize = preference.workspace_bytes;
  return problem_hash == problem.Hash() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  const Problem problem = ValidProblem(lightHandle, computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  Require(algo != nullptr, "cuBLASLt: a matmul without an algorithm is not modelled");
  const auto [problem_hash, preference] = Unpack<Algorithm>(algo);
  Require(problem_hash == problem.Hash(), "cuBLASLt: the algorithm was chosen for another problem");
  const std::array<const void*, 4> matrices = {A, B, C, D};
  for (int i = 0; i < 4; ++i) {
    Require(IsAligned(matrices[i], preference.alignments[i]),
            "cuBLASLt: {} is not aligned to the {} bytes promised", "ABCD"[i],
            preference.alignments[i]);
  }
  Require(workspaceSizeInBytes >= preference.workspace_bytes && IsAligned(workspace, 256),
          "cuBLASLt: the workspace is smaller than promised, or not aligned to 256 bytes");
  const float alpha_value = *static_cast<const float*>(alpha);
  const float beta_value = *static_cast<const float*>(beta);
  ++TheMachine().launches;
  Enqueue(stream, [=] {
    UseWorkspace(workspace, workspaceSizeInBytes);
    Multiply(problem, alpha_value, A, B, beta_value, C, D);
  });
  return CUBLAS_STATUS_SUCCESS;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace starmoe::cuda_host
