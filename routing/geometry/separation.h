#pragma once

#include <optional>

#include "routing/geometry/clouds.h"

namespace starmoe::geometry {

// The root mean square of the sines of the principal angles between two orthonormal bases [D,p].
double SubspaceDistance(const Matrix& u, const Matrix& v);

// The eigenvalues of the sum of shares[e] U_e U_e^T, descending and divided by p. The sum of the
// first m is the overlap: how much of an average expert's subspace lies in m common directions.
Vector SharedCore(const std::vector<Matrix>& bases, const std::vector<double>& shares);

struct SeparationOptions {
  int64_t rank, anchors, neighbours;
  uint64_t seed;
  int64_t layer;
};

// How far apart experts' subspaces are, beside how far one expert's own neighbourhoods stray.
struct Separation {
  struct Ratio {
    double between, within;

    double index() const { return between / (within + 1e-12); }
  };

  Ratio linear;  // ESSI
  Ratio affine;  // ESSI between flats, which are subspaces through the means.
  Vector shared_core;
  int64_t experts;          // Experts whose points had a high enough rank.
  int64_t skipped_anchors;  // Anchors skipped because their neighbourhood had too low a rank.
};

// Measures ESSI. Returns nothing unless two experts' clouds and neighbourhoods reach the rank.
std::optional<Separation> MeasureSeparation(const Clouds& clouds, const SeparationOptions& options);

}  // namespace starmoe::geometry
