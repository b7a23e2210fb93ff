#include "engine/ops/sequences.h"

#include <algorithm>
#include <vector>

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

Tensor Gathered(const Tensor& x, const Tensor& index) {
  Tensor y = Tensor::Empty(x.device(), {index.size(), x.cols()}, x.dtype());
  x.backend().routing().GatherRows(x.view(), index.view(), y.view(), {});
  return y;
}

// No row is taken twice, so the gradient is a gather too.
Tensor Moved(const Tensor& x, const Tensor& index, const Tensor& inverse) {
  STARMOE_CHECK(x.rows() == inverse.size(), "{} rows where {} are expected", x.rows(),
                inverse.size());
  Tensor y = Gathered(x, index);
  Record(y, {x.gradient()},
         [to = x.gradient(), inverse](const Tensor& d_y) { to->Add(Gathered(d_y, inverse)); });
  return y;
}

}  // namespace

Sequences::Sequences(Device& device, std::span<const int32_t> padded_ids, int64_t rows_each,
                     std::span<const int64_t> lengths)
    : count_(std::ssize(padded_ids) / rows_each),
      rows_each_(rows_each),
      padded_ids_(Tensor::FromInts(device, padded_ids)),
      ids_(padded_ids_) {
  STARMOE_CHECK(count() * rows_each == std::ssize(padded_ids) &&
                    (lengths.empty() || std::ssize(lengths) == count()),
                "{} ids are not {} sequences of {}", padded_ids.size(), lengths.size(), rows_each);
  std::vector<int32_t> ids, sequence, position, row_of_token, token_of_row(padded_ids.size(), -1);
  for (int32_t b = 0; b < count(); ++b) {
    const int64_t length = lengths.empty() ? rows_each : lengths[b];
    STARMOE_CHECK(length >= 1 && length <= rows_each, "{} tokens in {} rows", length, rows_each);
    for (int32_t i = 0; i < length; ++i) {
      const auto row = static_cast<int32_t>(b * rows_each + i);
      token_of_row[row] = static_cast<int32_t>(ids.size());
      row_of_token.push_back(row);
      ids.push_back(padded_ids[row]);
      sequence.push_back(b);
      position.push_back(i);
    }
  }
  sequence_ = Tensor::FromInts(device, sequence);
  position_ = Tensor::FromInts(device, position);
  if (ids.size() == padded_ids.size()) return;
  ids_ = Tensor::FromInts(device, ids);
  row_of_token_ = Tensor::FromInts(device, row_of_token);
  token_of_row_ = Tensor::FromInts(device, token_of_row);
}

Sequences Sequences::Packed(Device& device, std::span<const int32_t> ids,
                            std::span<const int64_t> lengths,
                            std::span<const int64_t> first_positions) {
  std::vector<int32_t> sequence, position, starts = {0};
  for (int32_t b = 0; b < std::ssize(lengths); ++b) {
    STARMOE_CHECK(lengths[b] >= 1, "sequence {} is empty", b);
    for (int32_t i = 0; i < lengths[b]; ++i) {
      sequence.push_back(b);
      position.push_back(first_positions.empty() ? i
                                                 : static_cast<int32_t>(first_positions[b] + i));
    }
    starts.push_back(static_cast<int32_t>(position.size()));
  }
  STARMOE_CHECK(!ids.empty() && ids.size() == position.size(), "{} ids for {} tokens", ids.size(),
                position.size());
  Sequences packed(std::ssize(lengths), std::ranges::max(lengths));
  packed.ids_ = packed.padded_ids_ = Tensor::FromInts(device, ids);
  packed.starts_ = Tensor::FromInts(device, starts);
  packed.sequence_ = Tensor::FromInts(device, sequence);
  packed.position_ = Tensor::FromInts(device, position);
  return packed;
}

void Sequences::SetDocuments(std::vector<int32_t> positions) {
  STARMOE_CHECK(std::ssize(positions) == count_ * rows_each_);
  bounds_ = std::make_shared<Bounds>(Bounds{std::move(positions)});
}

Tensor Sequences::PositionsInDocuments() const {
  if (bounds_->on_device) return bounds_->on_device;
  std::vector<int32_t> positions = bounds_->positions;
  for (auto row = std::ssize(positions); row < count_ * rows_each_; ++row) {
    positions.push_back(static_cast<int32_t>(row % rows_each_));
  }
  return bounds_->on_device = Tensor::FromInts(ids_.device(), positions);
}

Tensor Sequences::FirstKeys(int64_t window) const {
  if (window == 0 || window > rows_each_) window = rows_each_;
  const std::vector<int32_t>& positions = bounds_->positions;
  if (positions.empty() && window == rows_each_) return {};
  Tensor& kept = bounds_->first_keys[window];
  if (kept) return kept;
  std::vector<int32_t> first_keys(count_ * rows_each_);
  for (int64_t row = 0; row < std::ssize(first_keys); ++row) {
    const int64_t own = row % rows_each_, reach = positions.empty() ? own : positions[row];
    first_keys[row] = static_cast<int32_t>(own - std::min(reach, window - 1));
  }
  return kept = Tensor::FromInts(ids_.device(), first_keys);
}

Tensor Sequences::Strip(const Tensor& rows) const {
  return row_of_token_ ? Moved(rows, row_of_token_, token_of_row_) : rows;
}

Tensor Sequences::Pad(const Tensor& tokens) const {
  return row_of_token_ ? Moved(tokens, token_of_row_, row_of_token_) : tokens;
}

Tensor Sequences::SumWithinEach(const Tensor& x) const {
  STARMOE_CHECK(x.dtype() == DType::kF32 && x.rows() == ids_.size());
  const Tensor sums = Tensor::Full(x.device(), {count(), x.cols()}, 0);
  x.backend().routing().ScatterAddRows(x.view(), sequence_.view(), sums.view());
  Tensor y = Gathered(sums, sequence_);
  Record(y, {x.gradient()},
         [to = x.gradient(), *this](const Tensor& d_y) { to->Add(SumWithinEach(d_y)); });
  return y;
}

Tensor Sequences::Draw(const Noise& noise, int64_t cols) const {
  return DrawAt(noise, position_, cols);
}

Tensor Sequences::DrawForEach(const Noise& noise, int64_t cols) const {
  return DrawAt(noise, Tensor::FromInts(ids_.device(), std::vector<int32_t>(ids_.size())), cols);
}

Tensor Sequences::DrawAt(const Noise& noise, const Tensor& positions, int64_t cols) const {
  Tensor y = Tensor::Empty(ids_.device(), {ids_.size(), cols});
  y.backend().elementwise().Draw(noise, sequence_.view(), positions.view(), y.view());
  return y;
}

SharedPrefixes::SharedPrefixes(Device& device, std::span<const int32_t> padded_ids,
                               int64_t rows_each, std::span<const int64_t> lengths,
                               std::span<const int64_t> shared)
    : whole_(device, padded_ids, rows_each, lengths), distinct_(whole_) {
  STARMOE_CHECK(Tape::Current() == nullptr && shared.size() == lengths.size() &&
                shared.front() == 0);
  std::vector<int32_t> ids, row_of_token, token_of_row(padded_ids.size(), -1);
  std::vector<int64_t> own_lengths;
  for (int64_t b = 0; b < std::ssize(lengths); ++b) {
    own_lengths.push_back(lengths[b] - shared[b]);
    for (int64_t i = 0, row = b * rows_each; i < lengths[b]; ++i, ++row) {
      if (i < shared[b]) {
        STARMOE_CHECK(i < lengths[b - 1] && padded_ids[row] == padded_ids[row - rows_each]);
        token_of_row[row] = token_of_row[row - rows_each];
        continue;
      }
      token_of_row[row] = static_cast<int32_t>(ids.size());
      row_of_token.push_back(static_cast<int32_t>(row));
      ids.push_back(padded_ids[row]);
    }
  }
  distinct_ = Sequences::Packed(device, ids, own_lengths, shared);
  token_of_row_ = Tensor::FromInts(device, token_of_row);
  row_of_token_ = Tensor::FromInts(device, row_of_token);
}

Tensor SharedPrefixes::Unfold(const Tensor& tokens) const {
  return Gathered(tokens, token_of_row_);
}
Tensor SharedPrefixes::Fold(const Tensor& rows) const { return Gathered(rows, row_of_token_); }

Tensor TakeRows(const Tensor& x, std::span<const int32_t> rows) {
  std::vector<int32_t> inverse(x.rows(), -1);
  for (int32_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] < 0) continue;
    STARMOE_CHECK(rows[i] < x.rows() && inverse[rows[i]] < 0, "row {} of {}", rows[i], x.rows());
    inverse[rows[i]] = i;
  }
  return Moved(x, Tensor::FromInts(x.device(), rows), Tensor::FromInts(x.device(), inverse));
}

}  // namespace starmoe
