#include "data/vision/imagenet_c.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>

#include "data/core/file_system.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

constexpr int64_t kSeverities = 5;

struct Corruption {
  std::string_view name;
  double alexnet_error;  // Top-1, as a mean over the severities.
};

// The errors are from Hendrycks and Dietterich, 2019.
constexpr std::array<Corruption, 15> kBenchmark = {{
    {"gaussian_noise", 0.886428},
    {"shot_noise", 0.894468},
    {"impulse_noise", 0.922640},
    {"defocus_blur", 0.819880},
    {"glass_blur", 0.826268},
    {"motion_blur", 0.785948},
    {"zoom_blur", 0.798360},
    {"snow", 0.866816},
    {"frost", 0.826572},
    {"fog", 0.819324},
    {"brightness", 0.564592},
    {"contrast", 0.853204},
    {"elastic_transform", 0.646056},
    {"pixelate", 0.717840},
    {"jpeg_compression", 0.606500},
}};

// A corruption's index in the benchmark; past the end if it is not there.
size_t PlaceInBenchmark(std::string_view corruption) {
  return std::ranges::find(kBenchmark, corruption, &Corruption::name) - kBenchmark.begin();
}

// A folder with no severities in it may be a group, such as the archives' `blur`.
void AddSets(const Path& folder, bool may_be_group, std::vector<CorruptedSet>& sets) {
  const std::vector<std::string> names = ListFolder(folder).folders;
  const size_t before = sets.size();
  for (int64_t severity = 1; severity <= kSeverities; ++severity) {
    const std::string name = std::to_string(severity);
    if (std::ranges::binary_search(names, name)) {
      sets.push_back({folder.filename(), severity, folder / name});
    }
  }
  if (sets.size() > before || !may_be_group) return;
  for (const std::string& name : names) AddSets(folder / name, false, sets);
}

}  // namespace

std::vector<CorruptedSet> FindCorruptedSets(const Path& root) {
  std::vector<CorruptedSet> sets;
  for (const std::string& name : ListFolder(root).folders) AddSets(root / name, true, sets);
  if (sets.empty()) {
    Reject("{} has no corrupted images; they go in CORRUPTION/SEVERITY/CLASS, such as {}",
           root.string(), (root / "fog/3/n01440764").string());
  }
  const auto order = [](const CorruptedSet& set) {
    return std::tuple(PlaceInBenchmark(set.corruption), set.corruption, set.severity);
  };
  std::ranges::sort(sets, {}, order);
  const auto twin = std::ranges::adjacent_find(sets, {}, order);
  if (twin != sets.end()) {
    Reject("{} and {} are the same corruption and severity; keep one", twin[0].folder.string(),
           twin[1].folder.string());
  }
  return sets;
}

bool IsBenchmarkCorruption(const std::string& corruption) {
  return PlaceInBenchmark(corruption) < kBenchmark.size();
}

std::optional<double> MeanCorruptionError(std::span<const CorruptedSet> sets,
                                          std::span<const double> errors) {
  STARMOE_CHECK(sets.size() == errors.size());
  double total = 0;
  for (const Corruption& corruption : kBenchmark) {
    for (int64_t severity = 1; severity <= kSeverities; ++severity) {
      const auto found = std::ranges::find_if(sets, [&](const CorruptedSet& set) {
        return set.corruption == corruption.name && set.severity == severity;
      });
      if (found == sets.end()) return std::nullopt;
      total += errors[found - sets.begin()] / corruption.alexnet_error;
    }
  }
  return total / (kBenchmark.size() * kSeverities);
}

}  // namespace starmoe
