#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/portable.h"

namespace starmoe {

// Calls `visit(first, buffer)` for windows of a token stream, with a buffer of the window's size.
// They cover the stream if it has at most `budget` tokens, and else lie evenly from end to end.
template <typename Visit>
void ForEachSpreadWindow(int64_t tokens, int64_t budget, Visit visit) {
  constexpr int64_t kWindow = 1 << 16;
  const int64_t windows = CeilDiv(std::min(tokens, budget), kWindow);
  const int64_t stride = tokens <= budget ? kWindow : CeilDiv(tokens - kWindow, windows - 1);
  std::vector<int32_t> buffer(std::min(tokens, kWindow));
  for (int64_t i = 0; i < windows; ++i) {
    visit(std::min(i * stride, tokens - std::ssize(buffer)), std::span(buffer));
  }
}

// Hashes a stream's length and those windows, which `read(first, buffer)` fills.
template <typename Read>
uint64_t HashSpreadWindows(int64_t tokens, int64_t budget, Read read) {
  uint64_t hash = tokens;
  ForEachSpreadWindow(tokens, budget, [&](int64_t first, std::span<int32_t> window) {
    read(first, window);
    hash = Hash(std::as_bytes(window), hash);
  });
  return hash;
}

}  // namespace starmoe
