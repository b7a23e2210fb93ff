#include "engine/base/error.h"

#include "engine/base/dtype.h"

namespace starmoe {

void FailCheck(const char* file, int line, const char* condition, const std::string& detail) {
  Fail(ErrorCode::kInternal, "{}:{}: check failed: {}{}{}", file, line, condition,
       detail.empty() ? "" : ": ", detail);
}

void FailOnDType(DType dtype) {
  if (dtype == DType::kI32) Fail(ErrorCode::kInternal, "expected fp32 or bf16, but got int32");
  Fail(ErrorCode::kInternal, "element type {} is unknown", static_cast<int>(dtype));
}

}  // namespace starmoe
