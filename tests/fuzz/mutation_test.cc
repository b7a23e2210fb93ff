#include "tests/fuzz/mutation.h"

#include <absl/strings/escaping.h>

#include "tests/fuzz/readers.h"

namespace starmoe {
namespace {

constexpr uint64_t kMutants = 400;

class DamagedFile : public testing::TestWithParam<Reader> {};

TEST_P(DamagedFile, IsReadOrRefusedAsBadInput) {
  const Reader& reader = GetParam();
  const ScratchFolder folder;
  const std::vector<std::string> samples = reader.samples(folder);
  for (const std::string& sample : samples) reader.read(folder.Write(reader.file, sample));
  int refused = 0;
  for (uint64_t seed = 0; seed < kMutants; ++seed) {
    std::string bytes = Mutate(samples[seed % samples.size()], seed);
    if (seed % 3 == 0) bytes = Mutate(bytes, kMutants + seed);
    ASSERT_NO_THROW(refused += reader.Accepts(folder, bytes) ? 0 : 1)
        << "seed " << seed << ": " << absl::CEscape(bytes.substr(0, 2000));
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Readers, DamagedFile, testing::ValuesIn(Readers()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace starmoe
