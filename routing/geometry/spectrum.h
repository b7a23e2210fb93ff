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

}  // namespace starmoe
