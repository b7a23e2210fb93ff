#include "routing/core/tokens.h"

#include <fmt/format.h>

namespace starmoe {

Tensor Tokens::Draw(std::string_view name, Distribution distribution, int64_t cols) const {
  const Random random(seed, fmt::format("router/{}/{}", layer, name));
  return sequences.Draw({random, distribution, first_sample}, cols);
}

}  // namespace starmoe
