#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "engine/base/dtype.h"
#include "engine/base/random.h"
#include "engine/base/shape.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

TEST(Bf16, RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(float{BF16(1 + 0x1p-8F)}, 1);
  EXPECT_EQ(float{BF16(1 + 0x3p-8F)}, 1 + 0x1p-6F);
  EXPECT_EQ(float{BF16(1 + 0x1.1p-8F)}, 1 + 0x1p-7F);
  EXPECT_TRUE(std::isnan(float{BF16(std::bit_cast<float>(0x7fffffffU))}));
  EXPECT_TRUE(std::isinf(float{BF16(std::numeric_limits<float>::max())}));
}

// The known answers published with Random123.
TEST(Random, IsPhilox) {
  EXPECT_EQ(Random::Philox(0, 0, 0), 0xe169c58d6627e8d5U);
  EXPECT_EQ(Random::Philox(~0ULL, ~0ULL, ~0ULL), 0x41c83b0e408f276dU);
}

TEST(Random, StreamsAreStandardNormalAndIndependent) {
  constexpr int kDraws = 100000;
  const Random stream(1, "a", 0);
  for (const Random& other : {Random(2, "a", 0), Random(1, "b", 0), Random(1, "a", 1)}) {
    double sum = 0, squares = 0, products = 0;
    for (int i = 0; i < kDraws; ++i) {
      const double x = other.Normal(i);
      sum += x;
      squares += x * x;
      products += x * stream.Normal(i);
    }
    EXPECT_NEAR(sum / kDraws, 0, 0.015);
    EXPECT_NEAR(squares / kDraws, 1, 0.02);
    EXPECT_NEAR(products / kDraws, 0, 0.015);
  }
}

TEST(Shape, CountsPast32BitsAndRefusesOverflow) {
  EXPECT_EQ(ElementCount({65536, 51200}), 3355443200);
  EXPECT_THAT([] { ElementCount({1LL << 40, 1LL << 40}); }, IsRejected("shape"));
}

TEST(File, ErrorsNameThePath) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { ReadFile(folder / "absent"); }, IsRejected("absent", "No such file"));
  EXPECT_THAT([&] { ReadFile(folder.path()); }, IsRejected("directory"));
  EXPECT_THAT([] { ReadFileUpTo(1, "/dev/zero", "a recipe"); }, IsRejected("/dev/zero", "1 MiB"));
  EXPECT_THAT([] { OutputFile("/dev/full").Write("x"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("No space left")));
}

}  // namespace
}  // namespace starmoe
