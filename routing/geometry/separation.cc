#include "routing/geometry/separation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/base/jobs.h"
#include "routing/geometry/sampling.h"

namespace starmoe::geometry {
namespace {

struct Flat {
  Vector mean;
  Matrix basis;
};

// How far apart two flats are.
struct Gap {
  double tilt;
  double offset;  // The mean squared distance from one's mean to the other.

  // `variance` is that of all the layer's points, which makes the offset a ratio as the tilt is.
  double Affine(double variance) const { return std::sqrt(tilt * tilt + offset / variance); }
};

Gap GapBetween(const Flat& a, const Flat& b) {
  const Vector step = a.mean - b.mean;
  const auto outside = [&](const Matrix& basis) {
    return (step - basis * (basis.transpose() * step)).squaredNorm();
  };
  return {SubspaceDistance(a.basis, b.basis), (outside(a.basis) + outside(b.basis)) / 2};
}

// Fits a flat from the points' Gram matrix, which is smaller than their moment. Equal tokens
// differ by rounding alone, so a spread is judged against the points' length, not their other
// spreads.
std::optional<Flat> LocalFlat(Matrix points, int64_t rank) {
  const double least_spread = kNegligible * points.squaredNorm();
  Flat flat{points.rowwise().mean()};
  points.colwise() -= flat.mean;
  Matrix gram = Matrix::Zero(points.cols(), points.cols());
  gram.selfadjointView<Eigen::Lower>().rankUpdate(points.transpose());
  const std::optional<Matrix> mix = PrincipalBasis(std::move(gram), rank);
  if (!mix) return std::nullopt;
  flat.basis = points * *mix;
  if (flat.basis.col(rank - 1).squaredNorm() <= least_spread) return std::nullopt;
  flat.basis.colwise().normalize();
  return flat;
}

// [n, anchors]: squared distances, less a constant for each anchor.
Matrix Remoteness(const Cloud& cloud, const Vector& mean, const std::vector<int32_t>& anchors) {
  const Matrix centred =
      cloud.points(Eigen::indexing::all, anchors).cast<double>().colwise() - mean;
  Matrix remoteness(cloud.points.cols(), centred.cols());
  cloud.ForEachBlock(mean, [&](int64_t first, const Matrix& block) {
    const Matrix along = block.transpose() * centred;
    remoteness.middleRows(first, block.cols()) =
        (-2 * along).colwise() + block.colwise().squaredNorm().transpose();
  });
  return remoteness;
}

struct Outline {
  Flat whole;
  double variance = 0;
  std::vector<Gap> to_neighbourhoods;  // Empty if the expert lacks the rank.
  int64_t skipped_anchors = 0;
};

Outline OutlineOf(const Cloud& cloud, int32_t expert, const SeparationOptions& options) {
  Outline outline{{cloud.Mean()}};
  Matrix moment = cloud.Moment(outline.whole.mean);
  outline.variance = moment.trace();
  std::optional<Matrix> basis = PrincipalBasis(std::move(moment), options.rank);
  if (!basis) return outline;
  outline.whole.basis = std::move(*basis);

  const int64_t count = cloud.points.cols();
  std::vector<int32_t> anchors = RandomOrder(
      count, Random(options.seed, fmt::format("probes/{}/anchors/{}", options.layer, expert)));
  anchors.resize(std::min(options.anchors, count));
  const Matrix remoteness = Remoteness(cloud, outline.whole.mean, anchors);
  for (const auto column : remoteness.colwise()) {
    std::vector<int32_t> nearest(count);
    std::iota(nearest.begin(), nearest.end(), 0);
    std::ranges::partial_sort(nearest, nearest.begin() + options.neighbours, {},
                              [&](int32_t i) { return std::pair(column[i], i); });
    nearest.resize(options.neighbours);
    if (const auto local =
            LocalFlat(cloud.points(Eigen::indexing::all, nearest).cast<double>(), options.rank)) {
      outline.to_neighbourhoods.push_back(GapBetween(outline.whole, *local));
    } else {
      ++outline.skipped_anchors;
    }
  }
  return outline;
}

double TotalVariance(const std::vector<Outline>& outlines, const std::vector<double>& shares) {
  Vector mean = Vector::Zero(outlines[0].whole.mean.size());
  for (size_t i = 0; i < outlines.size(); ++i) mean += shares[i] * outlines[i].whole.mean;
  double variance = 0;
  for (size_t i = 0; i < outlines.size(); ++i) {
    variance += shares[i] * (outlines[i].variance + (outlines[i].whole.mean - mean).squaredNorm());
  }
  return variance;
}

}  // namespace

double SubspaceDistance(const Matrix& u, const Matrix& v) {
  const Matrix cosines = u.transpose() * v;
  return std::sqrt(std::max(0.0, 1 - cosines.squaredNorm() / static_cast<double>(u.cols())));
}

Vector SharedCore(const std::vector<Matrix>& bases, const std::vector<double>& shares) {
  Matrix projector = Matrix::Zero(bases[0].rows(), bases[0].rows());
  for (size_t i = 0; i < bases.size(); ++i) {
    projector.selfadjointView<Eigen::Lower>().rankUpdate(bases[i], shares[i]);
  }
  return Eigenvalues(std::move(projector)) / static_cast<double>(bases[0].cols());
}

std::optional<Separation> MeasureSeparation(const Clouds& clouds,
                                            const SeparationOptions& options) {
  std::vector<Outline> by_expert(clouds.load.size()), outlines;
  clouds.Visit([&](int32_t e, const Cloud& cloud) { by_expert[e] = OutlineOf(cloud, e, options); });
  std::vector<double> shares;
  for (const int32_t e : clouds.experts) {
    if (by_expert[e].to_neighbourhoods.empty()) continue;
    outlines.push_back(std::move(by_expert[e]));
    shares.push_back(clouds.load[e]);
  }
  const int64_t count = std::ssize(outlines);
  if (count < 2) return std::nullopt;
  const double load = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share /= load;

  std::vector<std::vector<Gap>> to_earlier(count);
  RunJobs(count, [&](int64_t a) {
    for (int64_t b = 0; b < a; ++b)
      to_earlier[a].push_back(GapBetween(outlines[a].whole, outlines[b].whole));
  });
  Separation result{.experts = count};
  const double variance = TotalVariance(outlines, shares);
  const double pairs = static_cast<double>(count * (count - 1)) / 2;
  std::vector<Matrix> bases;
  for (int64_t i = 0; i < count; ++i) {
    for (const Gap& gap : to_earlier[i]) {
      result.linear.between += gap.tilt / pairs;
      result.affine.between += gap.Affine(variance) / pairs;
    }
    const double weight = shares[i] / static_cast<double>(outlines[i].to_neighbourhoods.size());
    for (const Gap& gap : outlines[i].to_neighbourhoods) {
      result.linear.within += weight * gap.tilt;
      result.affine.within += weight * gap.Affine(variance);
    }
    result.skipped_anchors += outlines[i].skipped_anchors;
    bases.push_back(std::move(outlines[i].whole.basis));
  }
  RunJobs(1, [&](int64_t) { result.shared_core = SharedCore(bases, shares); });
  return result;
}

}  // namespace starmoe::geometry
