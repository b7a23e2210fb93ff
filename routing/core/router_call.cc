#include "routing/core/router_call.h"

#include <new>

#include "engine/base/error.h"

namespace starmoe {

void BlameRouter(const Router& router, const char* method, int64_t layer) {
  try {
    throw;
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    const bool is_mistake = ours != nullptr
                                ? ours->code() == ErrorCode::kInternal
                                : dynamic_cast<const std::bad_alloc*>(&error) == nullptr;
    if (!is_mistake) throw;
    Fail(ErrorCode::kInternal, "{} of the {} router in layer {}: {}", method, router.type(), layer,
         error.what());
  }
}

}  // namespace starmoe
