#pragma once

#include "engine/tensor/tape.h"
#include "routing/core/router.h"

namespace starmoe {

// Rethrows the current exception. A mistake in the code gets the router, method and layer in front.
[[noreturn]] void BlameRouter(const Router& router, const char* method, int64_t layer);

// Calls a method of a router, so that a failure says where it arose, and no gradient is lost.
#define STARMOE_ROUTER_CALL(router, layer, method, ...) \
  [&] {                                                 \
    try {                                               \
      const ::starmoe::KeepGradients keep_gradients;    \
      return (router).method(__VA_ARGS__);              \
    } catch (...) {                                     \
      ::starmoe::BlameRouter(router, #method, layer);   \
    }                                                   \
  }()

}  // namespace starmoe
