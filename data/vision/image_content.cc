#include "data/vision/image_content.h"

#include <set>
#include <utility>
#include <vector>

#include "data/core/file_identity.h"
#include "data/vision/workers.h"
#include "engine/base/hash.h"
#include "engine/base/jobs.h"

namespace starmoe {
namespace {

std::vector<FileIdentity> IdentifyImages(const ImageSet& set) {
  std::vector<FileIdentity> files(set.images.size());
  ShareAmongWorkers(std::ssize(files), ThreadCount(), [&](int64_t index) {
    files[index] = IdentityOf(set.folder / set.images[index].file);
  });
  return files;
}

}  // namespace

uint64_t ContentHash(const ImageSet& set) {
  constexpr uint64_t kBytesToRead = 64 << 20;
  const std::vector<FileIdentity> files = IdentifyImages(set);
  uint64_t total = 0;
  for (const FileIdentity& file : files) total += file.bytes;
  const auto stride = static_cast<int64_t>(1 + total / kBytesToRead);

  std::vector<uint64_t> hashes(set.images.size());
  ShareAmongWorkers(std::ssize(hashes), ThreadCount(), [&](int64_t index) {
    const std::string& name = set.images[index].file;
    const bool is_read = index % stride == 0 && files[index].bytes > 0;
    hashes[index] = Hash(name, is_read ? HashFile(set.folder / name) : files[index].bytes);
  });
  return Hash(std::as_bytes(std::span(hashes)));
}

ImageSet WithoutFilesOf(const ImageSet& set, const ImageSet& other) {
  if (other.images.empty()) return set;
  const std::vector<FileIdentity> files = IdentifyImages(set), others = IdentifyImages(other);
  std::set<FileIdentity> taken(others.begin(), others.end());
  taken.erase(FileIdentity());
  ImageSet rest{set.folder};
  for (size_t label = 0, next = 0; label < set.classes.size(); ++label) {
    const size_t first = next, before = rest.images.size();
    for (; next < set.images.size() && std::cmp_equal(set.images[next].label, label); ++next) {
      if (taken.contains(files[next])) continue;
      rest.images.push_back({set.images[next].file, static_cast<int32_t>(rest.classes.size())});
    }
    if (next == first || rest.images.size() > before) rest.classes.push_back(set.classes[label]);
  }
  return rest;
}

}  // namespace starmoe
