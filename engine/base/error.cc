#include "engine/base/error.h"

namespace starmoe {

void FailCheck(const char* file, int line, const char* condition, const std::string& detail) {
  Fail(ErrorCode::kInternal, "{}:{}: check failed: {}{}{}", file, line, condition,
       detail.empty() ? "" : ": ", detail);
}

}  // namespace starmoe
