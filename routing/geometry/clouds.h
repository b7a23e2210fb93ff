#pragma once

#include <functional>
#include <optional>

#include "routing/geometry/dense.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe::geometry {

// The n points that belong to one expert: its inputs, or its outputs.
struct Cloud {
  Eigen::MatrixXf points;  // [D,n]
  Vector weights;          // [n], with a sum of 1.

  Vector Mean() const;

  // The lower triangle of the weighted second moment about `centre`.
  Matrix Moment(const Vector& centre) const;

  // Calls visit(first, block) with each run of the points, less `centre` and in fp64.
  void ForEachBlock(const Vector& centre, const std::function<void(int64_t, Matrix)>& visit) const;
};

// A moment's top eigenvectors, as [D, rank]; nothing if the moment's rank is lower.
std::optional<Matrix> PrincipalBasis(Matrix moment, int64_t rank);

// The clouds of some experts, which are made when their turn comes.
struct Clouds {
  Experts experts;
  std::vector<double> load;            // Every expert's load, listed or not.
  std::function<Cloud(int32_t)> make;  // Called on the caller's thread, so it may run a model.

  // Visits the clouds in parallel. No more clouds exist at a time than there are threads.
  void Visit(const std::function<void(int32_t expert, const Cloud&)>& visit) const;
};

}  // namespace starmoe::geometry
