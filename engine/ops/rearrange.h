#pragma once

// Differentiable ops that only move the elements of fp32 matrices. A vector counts as one row.
// Slicing and concatenating take bf16 too.

#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

// x[first : first + count] and x[:, first : first + count]
Tensor SliceRows(const Tensor& x, int64_t first, int64_t count);
Tensor SliceColumns(const Tensor& x, int64_t first, int64_t count);

// Stacks the parts (axis 0), or sets them side by side (axis 1).
Tensor Concatenate(const std::vector<Tensor>& parts, int axis);

// Each row of a matrix from its highest value to its lowest. Ties go to the lower index.
struct Sorted {
  Tensor values;
  Tensor order, rank;  // int32: the column that each value came from, and the place of each column.

  // Takes a matrix that is laid out as `values` back to the order of the columns.
  Tensor Unsort(const Tensor& sorted) const;
};

Sorted Sort(const Tensor& x);

}  // namespace starmoe
