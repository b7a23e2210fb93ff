#pragma once

#include <string>

#include "engine/ops/epilogue.h"
#include "engine/ops/linear.h"
#include "engine/ops/pointwise.h"
#include "engine/params/parameters.h"

namespace starmoe {

// Each of these declares the tensors NAME and NAME_bias.

class Affine {
 public:
  Affine(const std::string& name, int64_t from, int64_t to, double init_std, const Scope& scope,
         std::vector<int64_t> matrix_rows = {})
      : weight_(scope.Weight(name, {to, from}, Normal(init_std), std::move(matrix_rows))),
        bias_(scope.Parameter(name + "_bias", {to}, Constant(0))) {}

  Tensor operator()(const Tensor& x) const { return AddBias(Linear(x, weight_), bias_); }

  // The same, with the bias left for AddBranch.
  Tensor Unbiased(const Tensor& x) const { return Linear(x, weight_); }
  const Tensor& bias() const { return bias_; }

  DType dtype() const { return weight_.dtype(); }

 private:
  Tensor weight_, bias_;
};

class AffineNorm {
 public:
  AffineNorm(const std::string& name, int64_t width, double eps, const Scope& scope)
      : weight_(scope.As(Role::kNorm).Parameter(name, {width}, Constant(1))),
        bias_(scope.As(Role::kNorm).Parameter(name + "_bias", {width}, Constant(0))),
        eps_(static_cast<float>(eps)) {}

  Tensor operator()(const Tensor& x) const { return LayerNorm(x, weight_, bias_, eps_); }

 private:
  Tensor weight_, bias_;
  float eps_;
};

}  // namespace starmoe
