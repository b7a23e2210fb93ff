#include "routing/geometry/spans.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/jobs.h"

namespace starmoe::geometry {

ExpertBases::ExpertBases(std::vector<Matrix> bases)
    : bases_(std::move(bases)), overlaps_(bases_.size()) {
  for (const Matrix& basis : bases_) rank_ = std::max(rank_, basis.cols());
  RunJobs(count(), [&](int64_t a) {
    overlaps_[a].resize(a);
    for (int32_t b = 0; b < a; ++b) {
      if (Has(a) && Has(b)) overlaps_[a][b] = bases_[a].transpose() * bases_[b];
    }
  });
}

Matrix ExpertBases::Overlap(int32_t a, int32_t b) const {
  STARMOE_CHECK(a != b && Has(a) && Has(b));
  return b < a ? overlaps_[a][b] : overlaps_[b][a].transpose();
}

std::vector<Matrix> ExpertBases::Coordinates(Matrix inputs) const {
  inputs.colwise().normalize();
  std::vector<Matrix> all(inputs.cols(), Matrix::Zero(rank_, count()));
  for (int32_t e = 0; e < count(); ++e) {
    if (!Has(e)) continue;
    const Matrix along = bases_[e].transpose() * inputs;
    for (int64_t t = 0; t < inputs.cols(); ++t) all[t].col(e) = along.col(t);
  }
  return all;
}

double ExpertBases::ShareOutside(const Vector& input, std::span<const int32_t> experts) const {
  Matrix stacked(input.size(), std::ssize(experts) * rank_);
  for (int64_t i = 0; i < std::ssize(experts); ++i) {
    stacked.middleCols(i * rank_, rank_) = bases_[experts[i]];
  }
  const Matrix span = SpanBySvd(std::move(stacked));
  return (input - span * (span.transpose() * input)).squaredNorm() / input.squaredNorm();
}

void Spans::ForgetIfAbove(int64_t bytes) {
  if (bytes_ <= bytes) return;
  empty_.longer.clear();
  bytes_ = 0;
}

Spans::Node& Spans::Extend(Node& prefix, int32_t expert) {
  const auto [place, is_new] = prefix.longer.try_emplace(expert, Node{expert, &prefix});
  Node& node = place->second;
  if (!is_new || &prefix == &empty_) return node;
  node.sooner = &Extend(*prefix.prefix, expert);
  // The overlap of the two bases, less what they both have in the span before either.
  Matrix rest = bases_.Overlap(prefix.expert, expert);
  for (const Node *a = &prefix, *b = node.sooner; a->sooner != nullptr;
       a = a->sooner, b = b->sooner) {
    rest.noalias() -= a->along.transpose() * b->along;
  }
  node.along = WhitenerOf(prefix, rest.rows()).transpose() * rest;
  bytes_ += 2 * rest.size() * static_cast<int64_t>(sizeof(double));
  return node;
}

const Matrix& Spans::WhitenerOf(Node& node, int64_t rank) {
  if (node.whitener.rows() > 0) return node.whitener;
  Matrix gram = Matrix::Identity(rank, rank);
  for (const Node* n = &node; n->sooner != nullptr; n = n->sooner) {
    if (n->along.rows() > 0)
      gram.selfadjointView<Eigen::Lower>().rankUpdate(n->along.transpose(), -1);
  }
  return node.whitener = Whitener(gram);
}

Residual Residual::With(int32_t expert) const {
  Residual next(*spans_, *coordinates_);
  next.node_ = &spans_->Extend(*node_, expert);
  Vector rest = coordinates_->col(expert);
  int64_t end = inside_.size();
  for (const Spans::Node* n = next.node_; n->sooner != nullptr; n = n->sooner) {
    end -= n->along.rows();
    rest -= n->along.transpose().lazyProduct(inside_.segment(end, n->along.rows()));
  }
  const Matrix& whitener = spans_->WhitenerOf(*next.node_, rest.size());
  next.inside_.resize(inside_.size() + whitener.cols());
  next.inside_.head(inside_.size()) = inside_;
  next.inside_.tail(whitener.cols()) = whitener.transpose().lazyProduct(rest);
  next.share_ = std::max(0.0, 1 - next.inside_.squaredNorm());
  return next;
}

Residual Residual::With(std::span<const int32_t> experts) const {
  Residual result = *this;
  for (const int32_t expert : experts) result = result.With(expert);
  return result;
}

}  // namespace starmoe::geometry
