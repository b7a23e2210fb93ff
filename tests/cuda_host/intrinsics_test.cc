// What CUDA's programming guide says of each intrinsic. Built both for the shim and for a GPU.

#include "tests/cuda_host/intrinsics.h"

#include <gtest/gtest.h>

#include <bit>
#include <optional>
#include <set>
#include <vector>

#include "engine/base/error.h"

namespace starmoe::cuda {
namespace {

void ExpectAsDocumented(const Observation& seen, int index) {
  SCOPED_TRACE(index);
  const int lane = index % 32;
  EXPECT_EQ(seen.shuffled, index - lane + 5);  // The source lane wraps round.
  EXPECT_EQ(seen.shuffled_xor, index ^ 9);
  EXPECT_EQ(seen.shuffled_up, lane < 4 ? index : index - 4);
  EXPECT_EQ(seen.ballot, index < 32 ? 0x49249249U : 0x92492492U);
  EXPECT_EQ(seen.first_set_bit, index == 0 ? 0 : std::countr_zero<unsigned>(index) + 1);
  EXPECT_EQ(seen.from_next_lane, index ^ 1);
  EXPECT_EQ(seen.from_opposite_thread, kObservers - 1 - index);
  // Steps are 2/256 here, so an odd index is a tie, and goes to the even step.
  const int nearest = index % 2 == 0 ? index : (index + 2) / 4 * 4;
  EXPECT_EQ(seen.rounded, 1 + nearest / 256.0F);
}

TEST(Intrinsics, BehaveAsDocumented) {
  std::optional<Device> device;
  try {
    device.emplace(0);
  } catch (const Error& error) {
    if (!error.input_at_fault()) throw;
    GTEST_SKIP() << error.what();
  }
  std::vector<Observation> observations(6 * kObservers);
  const int64_t bytes = observations.size() * sizeof(Observation);
  const DeviceBuffer counter = device->Allocate(sizeof(float));
  const DeviceBuffer results = device->Allocate(bytes);
  device->SetBytes(counter.get(), 0, sizeof(float));
  Observe(*device, static_cast<float*>(counter.get()), static_cast<Observation*>(results.get()));
  device->Download(results.get(), observations.data(), bytes);

  std::set<float> counts;
  for (size_t i = 0; i < observations.size(); ++i) {
    ExpectAsDocumented(observations[i], i % kObservers);
    counts.insert(observations[i].before_atomic_add);
  }
  EXPECT_EQ(counts.size(), observations.size());
  EXPECT_EQ(*counts.rbegin(), observations.size() - 1);
}

}  // namespace
}  // namespace starmoe::cuda
