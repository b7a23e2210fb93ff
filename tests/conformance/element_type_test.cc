// A type that the code has no branch for must never be taken for fp32.

#include <gtest/gtest.h>

#include "engine/base/error.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/reference/reference_backend.h"

namespace starmoe {
namespace {

constexpr auto kUnknownType = static_cast<DType>(200);

TEST(ElementType, AnUnknownOneHasNoSizeOrName) {
  EXPECT_EQ(SizeOf(DType::kI32), 4);
  EXPECT_THROW(SizeOf(kUnknownType), Error);
  EXPECT_THROW(Name(kUnknownType), Error);
}

TEST(ElementType, KernelsRefuseOneThatIsNotAFloat) {
  int32_t value = 0, result = 0;
  const auto multiply_and_add = [&](Backend& backend, DType dtype) {
    const View x = View::Of(&value, dtype, 1, 1), y = View::Of(&result, dtype, 1, 1);
    EXPECT_THROW(backend.gemm().Gemm(x, Transposed::kNo, x, Transposed::kNo, y, Write::kReplace),
                 Error);
    EXPECT_THROW(backend.elementwise().Add(x, x, y), Error);
  };
  multiply_and_add(*NewCpuBackend(), DType::kI32);
  multiply_and_add(*NewCpuBackend(), kUnknownType);
  multiply_and_add(*NewReferenceBackend(), kUnknownType);
}

}  // namespace
}  // namespace starmoe
