#pragma once

// All that `starmoe selftest` can run: collectives, kernels, and whole training steps.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/selftest/selftest.h"
#include "engine/tensor/device.h"
#include "recipes/recipe/recipe.h"

namespace starmoe {

inline constexpr const char* kGradientFamily = "gradients";

// Every rank must run each case that any does, in the same order.
struct SelftestCase {
  std::string family, name;
  std::optional<Precision> precision;
  bool large;
  std::function<CaseResult(Device&)> run;
};

CaseResult FailingIfItThrows(Device& device, const std::function<CaseResult()>& check);

std::vector<SelftestCase> StandardCases(const Mesh& mesh);

// These cases compare the gradients of the recipe's own model with the CPU's. The CPU itself is
// compared with the reference back end, which is slow, so there a large model is refused.
std::vector<SelftestCase> RecipeCases(const Recipe& recipe, const Mesh& mesh);

// Small models of each model family, with the head widths of real ones.
struct SelftestModel {
  std::string name;
  bool large;
  Recipe recipe;
};

std::vector<SelftestModel> SelftestModels();

}  // namespace starmoe
