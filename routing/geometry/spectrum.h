#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace starmoe {

struct SubspaceFit {
  // The moment's top eigenvalues, descending: one for each basis row, with zeros past the width.
  std::vector<double> eigenvalues;

  // The variance inside the span of the basis, over the most that a span of that size can hold.
  double captured;
};

// Measures how well the rows of basis[K,D], orthogonal or not, capture the symmetric moment[D,D].
SubspaceFit FitSubspace(std::span<const float> moment, std::span<const float> basis, int64_t width);

// Replaces the rows of basis[K,D] by the moment's top eigenvectors, in descending order and each on
// the side of the row that it replaces. Rows beyond the moment's rank stay as they are.
std::vector<float> PrincipalDirections(std::span<const float> moment, std::vector<float> basis,
                                       int64_t width);

}  // namespace starmoe
