#include "engine/hub/hub_cache.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <thread>
#include <vector>

#include "engine/base/error.h"
#include "engine/hub/http.h"

namespace starmoe {
namespace {

// Makes sure of a folder that can be written to.
void MakeFolder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return;
  Reject(
      "cannot download into {}: {}. Set HF_HUB_CACHE to another folder, or HF_HUB_OFFLINE=1 to "
      "use only what is there",
      folder.string(), error.message());
}

bool ListingLacks(const Path& listing, const std::string& file) {
  if (access(listing.c_str(), R_OK) != 0) return false;
  auto tree = nlohmann::json::parse(ReadFile(listing), nullptr, /*allow_exceptions=*/false);
  return tree.is_object() && tree["format_version"] == 1 && tree["files"].is_object() &&
         !tree["files"].contains(file);
}

void Mark(const Path& marker) {
  std::error_code ignored;  // A missing marker costs only a request.
  std::filesystem::create_directories(marker.parent_path(), ignored);
  const std::ofstream created(marker);
}

Path MirrorMarker(const std::string& file, const std::string& origin) {
  return Path(".starmoe") / EscapeForUrl(origin) / file;
}

}  // namespace

bool IsCommit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool IsEtag(std::string_view text) {
  return !text.empty() && text.size() <= 128 && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
}

bool IsPathInRepository(std::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), '/');
  for (const std::string& part : parts) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::ranges::none_of(text, [](char c) { return absl::ascii_iscntrl(c) || c == '\\'; });
}

HubCache::HubCache(const Path& cache, const std::string& repository)
    : root_(cache / ("models--" + absl::StrReplaceAll(repository, {{"/", "--"}}))),
      locks_(cache / ".locks" / root_.filename()) {}

std::string HubCache::CommitOf(const std::string& revision) const {
  if (IsCommit(revision)) return revision;
  if (!IsFile(Ref(revision))) return "";
  const std::string commit(absl::StripAsciiWhitespace(ReadFile(Ref(revision))));
  return IsCommit(commit) ? commit : "";
}

std::string HubCache::Pin(const std::string& revision, const std::string& commit) const {
  const auto lock = Lock("starmoe.refs", [] {});
  std::string pinned = CommitOf(revision);
  if (!pinned.empty() && HasSnapshot(pinned)) return pinned;
  // To Python, a ref without a snapshot is damage.
  MakeFolder(Snapshot(commit));
  if (IsCommit(revision)) return commit;
  MakeFolder(Ref(revision).parent_path());
  const Path temporary = TemporaryName();
  OutputFile file(temporary);
  file.Write(commit);
  file.Sync();
  Publish(temporary, Ref(revision));
  return commit;
}

bool HubCache::Has(const std::string& commit, const std::string& file) const {
  return IsFile(Snapshot(commit) / file);
}

bool HubCache::HasSnapshot(const std::string& commit) const {
  std::error_code ignored;
  return std::filesystem::is_directory(Snapshot(commit), ignored);
}

bool HubCache::HasAnyFile(const std::string& commit) const {
  std::error_code error;
  return !std::filesystem::is_empty(Snapshot(commit), error) && !error;
}

bool HubCache::IsAbsent(const std::string& commit, const std::string& file,
                        const std::string& origin) const {
  const Path markers = root_ / ".no_exist" / commit;
  return IsFile(markers / file) || IsFile(markers / MirrorMarker(file, origin)) ||
         ListingLacks(root_ / "trees" / (commit + ".json"), file);
}

void HubCache::MarkAbsent(const std::string& commit, const std::string& file) const {
  Mark(root_ / ".no_exist" / commit / file);
}

void HubCache::MarkAbsentFrom(const std::string& commit, const std::string& file,
                              const std::string& origin) const {
  Mark(root_ / ".no_exist" / commit / MirrorMarker(file, origin));
}

std::unique_ptr<OutputFile> HubCache::Lock(const std::string& etag,
                                           const std::function<void()>& waiting) const {
  MakeFolder(locks_);
  MakeFolder(root_ / "blobs");
  for (;;) {
    // The file is reopened each time, since some releases of Python's filelock delete it when done.
    auto lock = std::make_unique<OutputFile>(locks_ / (etag + ".lock"), OutputFile::Mode::kAppend);
    if (lock->TryLock()) return lock;
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void HubCache::Link(const std::string& commit, const std::string& file,
                    const std::string& etag) const {
  const Path link = Snapshot(commit) / file, temporary = TemporaryName();
  MakeFolder(link.parent_path());
  // Renaming also replaces a link whose blob was deleted.
  if (symlink(Blob(etag).lexically_relative(link.parent_path()).c_str(), temporary.c_str()) == 0) {
    Publish(temporary, link);
  } else if (errno == EPERM || errno == EOPNOTSUPP) {
    Publish(Blob(etag), link);  // Python does the same on a file system without links.
  } else {
    FailOnFile("create", link);
  }
}

// The suffix makes Python take a file that a kill left behind for an interrupted download.
Path HubCache::TemporaryName() const {
  std::random_device random;
  return Blob(fmt::format("{:08x}{:08x}.incomplete", random(), random()));
}

}  // namespace starmoe
