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

// The moment within a block Krylov space of the basis and as many random directions. Its top
// eigenvalues approach the moment's at a cost of D^2 K, where all of them would cost D^3.
MatrixXd Compress(const MatrixXd& moment, const MatrixXd& basis, int64_t depth) {
  const int64_t width = moment.rows();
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
  return MatrixXd(span.From(0).transpose()) * images.leftCols(span.size());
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
  const bool compress = 2 * count * kKrylovDepth < width;
  const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
      compress ? Compress(full, directions, kKrylovDepth) : full, Eigen::EigenvaluesOnly);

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

}  // namespace starmoe
