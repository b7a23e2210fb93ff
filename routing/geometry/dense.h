#pragma once

// The probes' linear algebra: fp64 on the host, through BLAS and LAPACK.

#include <Eigen/Core>

#include <cstdint>

namespace starmoe::geometry {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

// A squared length below this, on a scale of 1, is rounding error and not a direction.
inline constexpr double kNegligible = 1e-10;

struct Eigenpairs {
  Vector values;   // Descending.
  Matrix vectors;  // A column for each value.
};

// These read the lower triangle of a symmetric matrix.
Eigenpairs TopEigenpairs(Matrix symmetric, int64_t count);
Vector Eigenvalues(Matrix symmetric);  // Descending.

// Returns a W with W W^T = gram^+, where the pseudo-inverse drops negligible eigenvalues. If gram
// is A^T A, the columns of A W are an orthonormal basis of the span of A.
Matrix Whitener(const Matrix& gram);

// A basis of A's span from its SVD, which is slower but does not square the condition number.
Matrix SpanBySvd(Matrix columns);

}  // namespace starmoe::geometry
