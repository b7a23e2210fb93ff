#pragma once

#include "engine/backend/kernels.h"

namespace starmoe::cpu {

// Rows [first, first + count) of a matrix as it is after transposing.
inline View RowsOf(View view, Transposed form, int64_t first, int64_t count) {
  return form == Transposed::kYes ? view.Columns(first, count) : view.Rows(first, count);
}

inline View ColumnsOf(View view, Transposed form, int64_t first, int64_t count) {
  return form == Transposed::kYes ? view.Rows(first, count) : view.Columns(first, count);
}

}  // namespace starmoe::cpu
