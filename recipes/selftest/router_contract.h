#pragma once

#include "recipes/selftest/suite.h"

namespace starmoe {

// The cases of `selftest --router`, which need no data and no other rank. They try the router
// of the model's first layer with experts.
std::vector<SelftestCase> RouterContractCases(const ModelConfig& model);

// A small recipe with that router, and then the overrides.
Recipe RouterContractRecipe(const std::string& type, const std::vector<std::string>& overrides);

}  // namespace starmoe
