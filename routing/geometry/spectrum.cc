#include "routing/geometry/spectrum.h"

#include <Eigen/Eigenvalues>

#include <algorithm>
#include <numeric>

#include "engine/base/random.h"

namespace starmoe {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

// An orthonormal set that grows by Gram-Schmidt.
class Span {
 public:
  Span(int64_t width, int64_t capacity) : columns_(width, std::min(width, capacity)) {}

  // Leaves out columns that it already spans.
  void Add(const MatrixXd& candidates) {
    for (int64_t i = 0; i < candidates.cols() && size_ < columns_.cols(); ++i) {
      VectorXd rest = candidates.col(i).normalized();
      // Twice, since once leaves rounding error along the earlier columns.
      for (int pass = 0; pass < 2; ++pass) {
        const VectorXd along = columns_.leftCols(size_).transpose() * rest;
        rest -= columns_.leftCols(size_) * along;
      }
      if (rest.norm() > 1e-7) columns_.col(size_++) = rest.normalized();
    }
  }

  int64_t size() const { return size_; }
  MatrixXd From(int64_t first) const { return columns_.middleCols(first, size_ - first); }

 private:
  MatrixXd columns_;
  int64_t size_ = 0;
};

struct Compressed {
  MatrixXd space;  // Orthonormal columns; empty if the moment is small enough to be kept whole.
  MatrixXd moment;
};

// The moment within a block Krylov space of the basis and as many random directions. Its top
// eigenvalues approach the moment's at a cost of D^2 K, where all of them would cost D^3.
Compressed Compress(const MatrixXd& moment, const MatrixXd& basis, int64_t depth) {
  const int64_t width = moment.rows();
  if (2 * basis.cols() * depth >= width) return {{}, moment};
  MatrixXd noise(width, basis.cols());
  const Random random(0, "spectrum");
  for (int64_t i = 0; i < noise.size(); ++i) noise(i) = random.Normal(i);

  Span span(width, 2 * basis.cols() * depth);
  span.Add(basis);
  span.Add(noise);
  MatrixXd images(width, 2 * basis.cols() * depth);
  for (int64_t done = 0; done < span.size();) {
    const MatrixXd newest = moment * span.From(done);
    images.middleCols(done, newest.cols()) = newest;
    done += newest.cols();
    span.Add(newest);
  }
  return {span.From(0), MatrixXd(span.From(0).transpose()) * images.leftCols(span.size())};
}

// Row-major [K,D] read as column-major is its transpose.
MatrixXd Columns(std::span<const float> rows, int64_t width) {
  return Eigen::Map<const Eigen::MatrixXf>(rows.data(), width, std::ssize(rows) / width)
      .cast<double>();
}

}  // namespace

SubspaceFit FitSubspace(std::span<const float> moment, std::span<const float> basis,
                        int64_t width) {
  constexpr int64_t kKrylovDepth = 8;
  const MatrixXd full = Columns(moment, width), directions = Columns(basis, width);
  const int64_t count = directions.cols();
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
      Compress(full, directions, kKrylovDepth).moment, Eigen::EigenvaluesOnly);

  SubspaceFit fit{.eigenvalues = std::vector<double>(count)};
  const VectorXd descending = solver.eigenvalues().reverse();
  std::copy_n(descending.begin(), std::min(count, descending.size()), fit.eigenvalues.begin());

  Span span(width, count);
  span.Add(directions);
  const MatrixXd unit = span.From(0), image = full * unit;
  const double most = std::accumulate(fit.eigenvalues.begin(), fit.eigenvalues.end(), 0.0);
  fit.captured = most > 0 ? unit.cwiseProduct(image).sum() / most : 0;
  return fit;
}

std::vector<float> PrincipalDirections(std::span<const float> moment, std::vector<float> basis,
                                       int64_t width) {
  constexpr int64_t kKrylovDepth = 16;  // Eigenvectors converge more slowly than eigenvalues.
  constexpr double kLeastShare =
      1e-6;  // Below this share of the largest, an eigenvalue is rounding error.
  const MatrixXd full = Columns(moment, width), before = Columns(basis, width);
  if (!(full.trace() > 0)) return basis;
  const auto [space, within] = Compress(full, before, kKrylovDepth);
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(within);
  const int64_t top = within.rows() - 1;
  for (int64_t i = 0; i < before.cols() && i <= top; ++i) {
    if (solver.eigenvalues()[top - i] < kLeastShare * solver.eigenvalues()[top]) break;
    VectorXd direction = solver.eigenvectors().col(top - i);
    if (space.size() > 0) direction = space * direction;
    if (direction.dot(before.col(i)) < 0) direction = -direction;
    std::ranges::copy(direction, &basis[i * width]);
  }
  return basis;
}

}  // namespace starmoe
