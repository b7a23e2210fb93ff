#include "engine/ops/rearrange.h"

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

void CheckMatrix(const Tensor& x, DType dtype = DType::kF32) {
  STARMOE_CHECK(x.dtype() == dtype && x.shape().size() <= 2,
                "expected a vector or matrix of {}, but got {} {}", Name(dtype), Name(x.dtype()),
                ToString(x.shape()));
}

int64_t Extent(const Tensor& x, int axis) { return axis == 0 ? x.rows() : x.cols(); }

View Window(View x, int axis, int64_t first, int64_t count) {
  return axis == 0 ? x.Rows(first, count) : x.Columns(first, count);
}

Tensor Narrowed(const Tensor& x, int axis, int64_t first, int64_t count) {
  CheckMatrix(x, x.dtype() == DType::kBF16 ? DType::kBF16 : DType::kF32);
  STARMOE_CHECK(first >= 0 && count >= 0 && first + count <= Extent(x, axis), "{} {} from {} of {}",
                count, axis == 0 ? "rows" : "columns", first, ToString(x.shape()));
  const View window = Window(x.view(), axis, first, count);
  Tensor y = Tensor::Empty(x.device(), {window.rows, window.cols}, x.dtype());
  x.backend().elementwise().Copy(window, y.view(), Write::kReplace);
  Record(y, {x.gradient()}, [to = x.gradient(), axis, first, count](const Tensor& d_y) {
    d_y.backend().elementwise().Copy(d_y.view(), Window(to->OpenForAdding(), axis, first, count),
                                     Write::kAdd);
  });
  return y;
}

Tensor GatheredColumns(const Tensor& x, const Tensor& index) {
  Tensor y = x.EmptyLike();
  x.backend().routing().GatherColumns(x.view(), index.view(), y.view());
  return y;
}

Tensor Permuted(const Tensor& x, const Tensor& index, const Tensor& inverse) {
  CheckMatrix(x);
  STARMOE_CHECK(x.shape() == index.shape(), "{} where {} was sorted", ToString(x.shape()),
                ToString(index.shape()));
  Tensor y = GatheredColumns(x, index);
  Record(y, {x.gradient()}, [to = x.gradient(), inverse](const Tensor& d_y) {
    to->Add(GatheredColumns(d_y, inverse));
  });
  return y;
}

}  // namespace

Tensor SliceRows(const Tensor& x, int64_t first, int64_t count) {
  return Narrowed(x, 0, first, count);
}

Tensor SliceColumns(const Tensor& x, int64_t first, int64_t count) {
  return Narrowed(x, 1, first, count);
}

Tensor Concatenate(const std::vector<Tensor>& parts, int axis) {
  STARMOE_CHECK(!parts.empty() && (axis == 0 || axis == 1), "{} parts along axis {}", parts.size(),
                axis);
  Shape shape = {parts[0].rows(), parts[0].cols()};
  shape[axis] = 0;
  const DType dtype = parts[0].dtype() == DType::kBF16 ? DType::kBF16 : DType::kF32;
  std::shared_ptr<Gradient> any_gradient;
  for (const Tensor& part : parts) {
    CheckMatrix(part, dtype);
    STARMOE_CHECK(Extent(part, 1 - axis) == shape[1 - axis], "{} and {} do not join along axis {}",
                  ToString(parts[0].shape()), ToString(part.shape()), axis);
    shape[axis] += Extent(part, axis);
    NoteUse(part.gradient());
    if (part.gradient()) any_gradient = part.gradient();
  }
  Tensor y = Tensor::Empty(parts[0].device(), shape, dtype);
  std::vector<std::pair<std::shared_ptr<Gradient>, int64_t>> gradients_and_counts;
  for (int64_t first = 0; const Tensor& part : parts) {
    const int64_t count = Extent(part, axis);
    y.backend().elementwise().Copy(part.view(), Window(y.view(), axis, first, count),
                                   Write::kReplace);
    gradients_and_counts.emplace_back(part.gradient(), count);
    first += count;
  }
  Record(y, {any_gradient}, [gradients_and_counts, axis](const Tensor& d_y) {
    for (int64_t first = 0; const auto& [to, count] : gradients_and_counts) {
      const View d_part = Window(d_y.view(), axis, std::exchange(first, first + count), count);
      if (!to) continue;
      const Gradient::Slot slot = to->Open();
      d_y.backend().elementwise().Copy(d_part, slot.view, slot.write);
    }
  });
  return y;
}

Tensor Sorted::Unsort(const Tensor& sorted) const { return Permuted(sorted, rank, order); }

Sorted Sort(const Tensor& x) {
  CheckMatrix(x);
  const Tensor order = Tensor::Empty(x.device(), x.shape(), DType::kI32), rank = order.EmptyLike();
  x.backend().routing().RankColumns(x.view(), order.view(), rank.view());
  return {Permuted(x, order, rank), order, rank};
}

}  // namespace starmoe
