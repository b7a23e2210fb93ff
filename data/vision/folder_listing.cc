#include "data/vision/folder_listing.h"

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "data/core/file_system.h"
#include "engine/base/error.h"

namespace starmoe {

FolderListing ListFolder(const Path& folder) {
  FolderListing listing;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (IsSidecar(name)) continue;
    std::error_code unreachable;
    if (name.starts_with('.')) {
      listing.hidden.push_back(std::move(name));
    } else if (entry->is_directory(unreachable)) {
      listing.folders.push_back(std::move(name));
    } else if (unreachable == std::errc::too_many_symbolic_link_levels) {
      Reject("{} is a link that leads in a circle", entry->path().string());
    } else if (unreachable || entry->is_regular_file(unreachable)) {
      listing.files.push_back(std::move(name));
    }
  }
  if (error) {
    errno = error.value();
    FailOnFile("list", folder);
  }
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.hidden);
  return listing;
}

}  // namespace starmoe
