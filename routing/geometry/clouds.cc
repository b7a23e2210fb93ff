#include "routing/geometry/clouds.h"

#include <algorithm>
#include <utility>

#include "engine/base/jobs.h"

namespace starmoe::geometry {

void Cloud::ForEachBlock(const Vector& centre,
                         const std::function<void(int64_t, Matrix)>& visit) const {
  constexpr int64_t kPointsAtATime = 512;
  for (int64_t first = 0; first < points.cols(); first += kPointsAtATime) {
    const int64_t count = std::min(kPointsAtATime, points.cols() - first);
    visit(first, points.middleCols(first, count).cast<double>().colwise() - centre);
  }
}

Vector Cloud::Mean() const {
  Vector mean = Vector::Zero(points.rows());
  for (int64_t i = 0; i < points.cols(); ++i) mean += weights[i] * points.col(i).cast<double>();
  return mean;
}

Matrix Cloud::Moment(const Vector& centre) const {
  Matrix moment = Matrix::Zero(points.rows(), points.rows());
  ForEachBlock(centre, [&](int64_t first, Matrix block) {
    block.array().rowwise() *= weights.segment(first, block.cols()).array().sqrt().transpose();
    moment.selfadjointView<Eigen::Lower>().rankUpdate(block);
  });
  return moment;
}

std::optional<Matrix> PrincipalBasis(Matrix moment, int64_t rank) {
  Eigenpairs top = TopEigenpairs(std::move(moment), rank);
  if (top.values[rank - 1] <= kNegligible * top.values[0]) return std::nullopt;
  return std::move(top.vectors);
}

void Clouds::Visit(const std::function<void(int32_t, const Cloud&)>& visit) const {
  // Clouds of like size take like times, so that few threads wait.
  Experts order = experts;
  std::ranges::stable_sort(order, {}, [&](int32_t e) { return load[e]; });
  for (int64_t first = 0; first < std::ssize(order); first += ThreadCount()) {
    std::vector<Cloud> wave;
    for (int64_t i = first; i < std::min(first + ThreadCount(), std::ssize(order)); ++i) {
      wave.push_back(make(order[i]));
    }
    RunJobs(std::ssize(wave), [&](int64_t i) { visit(order[first + i], wave[i]); });
  }
}

}  // namespace starmoe::geometry
