#pragma once

// Sending tokens to experts and back. T tokens, E experts, D width, R rows.

#include <memory>
#include <vector>

#include "engine/backend/kernels.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// The selected (token, expert) pairs as rows, sorted by expert. See PlanViews for the arrays.
struct Plan {
  Tensor offsets, token_of_row, row_of;
  std::shared_ptr<std::vector<int32_t>> host_offsets;

  // int32 [1]. The rows past these hold nothing, and cost memory but no time.
  Tensor used_rows() const { return offsets.Slice(offsets.size() - 1, {1}); }

  Groups groups() const { return {offsets.view(), host_offsets.get()}; }
};

// `rows` bounds the non-zero entries of mask[T,E]. Being known beforehand, it sizes every buffer
// without a wait for the device.
Plan BuildPlan(const Tensor& mask, int64_t rows);

// x[T,D] -> [R,D]
Tensor Dispatch(const Tensor& x, const Plan& plan);

// Each expert's rows of x[R,K] times the transpose of its matrix in the parameter weight[E,N,K].
Tensor GroupedLinear(const Tensor& x, const Tensor& weight, const Plan& plan);

// rows[R,D] -> [T,D], each token's rows summed with the fp32 weights[T,E].
Tensor Combine(const Tensor& rows, const Tensor& weights, const Plan& plan);

}  // namespace starmoe
