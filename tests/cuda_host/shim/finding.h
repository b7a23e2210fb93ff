#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace starmoe::cuda_host {

// Reports a fault of the code under test and ends the process, so that nothing can swallow it.
template <typename... Args>
[[noreturn]] void Report(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print(stderr, "CUDA on the host: {}\n", fmt::format(format, std::forward<Args>(args)...));
  std::_Exit(EXIT_FAILURE);
}

template <typename... Args>
void Require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) Report(format, std::forward<Args>(args)...);
}

}  // namespace starmoe::cuda_host
