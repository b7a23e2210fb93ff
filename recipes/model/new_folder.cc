#include "recipes/model/new_folder.h"

#include <absl/cleanup/cleanup.h>
#include <unistd.h>

#include "data/core/file_system.h"
#include "engine/base/error.h"

namespace starmoe {

namespace fs = std::filesystem;

void CheckIsNewFolder(const Path& out) {
  if (!fs::exists(out) || (fs::is_directory(out) && fs::is_empty(out))) return;
  Reject("{} exists and is not an empty folder; choose another", out.string());
}

void WriteNewFolder(const Path& out, const std::function<void(const Path& draft)>& fill) {
  Path target = fs::weakly_canonical(fs::absolute(out));
  if (!target.has_filename()) target = target.parent_path();
  const Path draft = fmt::format("{}.unfinished-{}", target.string(), getpid());
  CreateFolder(draft);
  const absl::Cleanup discard = [&] {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
  };
  fill(draft);
  Publish(draft, target);
}

}  // namespace starmoe
