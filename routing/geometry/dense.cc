#include "routing/geometry/dense.h"

#include <Eigen/Cholesky>

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/base/error.h"

// Fortran passes the length of each string after the other arguments.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void dsyevr_(const char* job, const char* range, const char* triangle, const int* n, double* a,
             const int* lda, const double* low, const double* high, const int* first,
             const int* last, const double* tolerance, int* found, double* values, double* vectors,
             const int* ldv, int* support, double* work, const int* work_size, int* integers,
             const int* integers_size, int* info, size_t, size_t, size_t);
void dgesdd_(const char* job, const int* m, const int* n, double* a, const int* lda, double* values,
             double* u, const int* ldu, double* vt, const int* ldvt, double* work,
             const int* work_size, int* integers, int* info, size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace starmoe::geometry {
namespace {

// `job` is "V" for vectors too, or "N".
Eigenpairs Decompose(Matrix a, int count, const char* job) {
  const int n = static_cast<int>(a.rows()), first = n - count + 1;
  // For more than a few, finding all by LAPACK's MRRR beats bisection and inverse iteration.
  const bool all = count > n / 8;
  // Room for blocks of 64 columns, above the 26 n and 10 n that are required.
  const int work_size = 90 * n, integers_size = 10 * n;
  Vector values(n), work(work_size);
  Matrix vectors(n, *job == 'N' ? 1 : all ? n : count);
  std::vector<int> support(2 * n), integers(integers_size);
  const double unused = 0;
  int found = 0, info = 0;
  dsyevr_(job, all ? "A" : "I", "L", &n, a.data(), &n, &unused, &unused, &first, &n, &unused,
          &found, values.data(), vectors.data(), &n, support.data(), work.data(), &work_size,
          integers.data(), &integers_size, &info, 1, 1, 1);
  STARMOE_CHECK(info == 0 && found >= count, "dsyevr gives {}", info);
  Eigenpairs top{values.segment(found - count, count).reverse()};
  if (*job == 'V') top.vectors = vectors.rightCols(count).rowwise().reverse();
  return top;
}

}  // namespace

Eigenpairs TopEigenpairs(Matrix symmetric, int64_t count) {
  return Decompose(std::move(symmetric), static_cast<int>(count), "V");
}

Vector Eigenvalues(Matrix symmetric) {
  const auto all = static_cast<int>(symmetric.rows());
  return Decompose(std::move(symmetric), all, "N").values;
}

Matrix Whitener(const Matrix& gram) {
  const Eigen::LLT<Matrix> cholesky(gram);
  if (cholesky.info() == Eigen::Success) {
    Matrix inverse = cholesky.matrixU().solve(Matrix::Identity(gram.rows(), gram.rows()));
    // This is the sum of 1 / eigenvalue, so it proves that none has to be dropped.
    if (inverse.squaredNorm() < 1 / kNegligible) return inverse;
  }
  const auto [values, vectors] = TopEigenpairs(gram, gram.rows());
  const int64_t kept = (values.array() >= kNegligible).count();
  return vectors.leftCols(kept) * values.head(kept).cwiseSqrt().cwiseInverse().asDiagonal();
}

Matrix SpanBySvd(Matrix columns) {
  const int m = static_cast<int>(columns.rows()), n = static_cast<int>(columns.cols());
  const int least = std::min(m, n);
  Vector values(least);
  Matrix left(m, least), right(least, n);
  std::vector<int> integers(8 * least);
  const auto call = [&](double* work, int work_size) {
    int info = 0;
    dgesdd_("S", &m, &n, columns.data(), &m, values.data(), left.data(), &m, right.data(), &least,
            work, &work_size, integers.data(), &info, 1);
    STARMOE_CHECK(info == 0, "dgesdd gives {}", info);
  };
  double wanted = 0;
  call(&wanted, -1);
  Vector work(static_cast<int64_t>(wanted));
  call(work.data(), static_cast<int>(wanted));
  return left.leftCols((values.array().square() >= kNegligible).count());
}

}  // namespace starmoe::geometry
