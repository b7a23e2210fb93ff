#pragma once

// How much of a token lies outside the joint span of some experts' subspaces. No joint basis is
// ever formed: a span grows by a block of the Cholesky factor of the bases' Gram matrix at a time.

#include <map>
#include <span>

#include "routing/geometry/dense.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe::geometry {

// An orthonormal U_e[D,p] for each expert, or an empty matrix, and their overlaps.
class ExpertBases {
 public:
  explicit ExpertBases(std::vector<Matrix> bases);

  int64_t count() const { return std::ssize(bases_); }
  bool Has(int32_t expert) const { return bases_[expert].size() > 0; }
  Matrix Overlap(int32_t a, int32_t b) const;  // U_a^T U_b

  // The [p,E] coordinates U_e^T z of each of the non-zero inputs[D,n], once scaled to length 1.
  std::vector<Matrix> Coordinates(Matrix inputs) const;

  // Computes Residual::share by another method: the SVD of the stacked bases.
  double ShareOutside(const Vector& input, std::span<const int32_t> experts) const;

 private:
  std::vector<Matrix> bases_;
  std::vector<std::vector<Matrix>> overlaps_;  // [a][b], for b < a.
  int64_t rank_ = 0;
};

// The ordered sets of experts that have been met, as a tree, so that tokens share the work.
class Spans {
 public:
  explicit Spans(const ExpertBases& bases) : bases_(bases) {}

  // Empties the tree if it holds more than `bytes`, which invalidates every Residual.
  void ForgetIfAbove(int64_t bytes);

 private:
  friend class Residual;

  // A prefix P and one more expert c. With Q the directions that P's last expert added:
  struct Node {
    int32_t expert = -1;
    Node* prefix = nullptr;
    const Node* sooner = nullptr;  // c after P without its last; null if P is empty.
    Matrix along;                  // Q^T U_c
    Matrix whitener;               // Whitens the part of U_c outside P. Empty until needed.
    std::map<int32_t, Node> longer;
  };

  Node& Extend(Node& prefix, int32_t expert);
  const Matrix& WhitenerOf(Node& node, int64_t rank);

  const ExpertBases& bases_;
  Node empty_;
  int64_t bytes_ = 0;
};

// The part of one token that lies outside one span.
class Residual {
 public:
  // Starts from the empty span. The arguments must outlive this and every Residual made from it.
  Residual(Spans& spans, const Matrix& coordinates)
      : spans_(&spans), coordinates_(&coordinates), node_(&spans.empty_) {}

  // The share of the token's squared length that is outside.
  double share() const { return share_; }

  Residual With(int32_t expert) const;
  Residual With(std::span<const int32_t> experts) const;

 private:
  Spans* spans_;
  const Matrix* coordinates_;
  Spans::Node* node_;
  Vector inside_;  // The token's coordinates along the directions that each expert added.
  double share_ = 1;
};

}  // namespace starmoe::geometry
