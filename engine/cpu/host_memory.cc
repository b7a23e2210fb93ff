#include "engine/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string>

#include "engine/base/file.h"
#include "engine/base/portable.h"

namespace starmoe::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

int64_t SystemAvailable() {
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    int64_t kibibytes = 0;
    if (word == "MemAvailable:" && file >> kibibytes) return kibibytes * 1024;
  }
  return kUnlimited;
}

// The tightest limit on this process's control group or any above it.
int64_t ControlGroupLimit() {
  int64_t tightest = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool version_2 = line.starts_with("0::");
    if (!version_2 && line.find(":memory:") == std::string::npos) continue;
    const Path root = version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (Path group = line.substr(line.find('/') + 1);; group = group.parent_path()) {
      std::ifstream file(root / group / (version_2 ? "memory.max" : "memory.limit_in_bytes"));
      if (int64_t limit = 0; file >> limit) tightest = std::min(tightest, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return tightest;
}

int64_t AddressSpaceLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, kUnlimited));
}

}  // namespace

void* AllocateHost(int64_t bytes) {
  if (bytes < kHugePage) return std::aligned_alloc(256, RoundUp(bytes, 256));
  // Huge pages spare the matmuls most of their TLB misses.
  void* data = nullptr;
  if (posix_memalign(&data, kHugePage, bytes) != 0) return nullptr;
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

int64_t AvailableHostBytes() {
  return std::min({SystemAvailable(), ControlGroupLimit(), AddressSpaceLimit()});
}

}  // namespace starmoe::cpu
