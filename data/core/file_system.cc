#include "data/core/file_system.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fnmatch.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "data/core/file_identity.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

// While a pattern is matched, a folder is the text that precedes a name in it: empty for the
// working folder, and otherwise with a final slash.
const char* FolderPath(const std::string& folder) { return folder.empty() ? "." : folder.c_str(); }

// A path that leads nowhere is merely no match. Any other error could hide one.
void FailUnlessAbsent(int number, const Path& path) {
  if (number == ENOENT || number == ENOTDIR || number == ELOOP || number == ENAMETOOLONG) return;
  errno = number;
  FailOnFile("read", path);
}

// `?` and `[...]` stand for a character of UTF-8, or for a byte in a name that is not UTF-8.
bool MatchesName(const std::string& part, const std::string& name) {
  static const auto utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const auto usual = uselocale(utf8);
  const int result = fnmatch(part.c_str(), name.c_str(), FNM_PERIOD);
  uselocale(usual);
  return (result < 0 ? fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) : result) == 0;
}

struct FolderEntry {
  std::string path;
  bool is_folder;  // A link to a folder counts.
  bool is_link;
};

// The entries of a folder that match one part of a pattern, in byte order.
std::vector<FolderEntry> MatchEntries(const std::string& folder, const std::string& part) {
  std::vector<FolderEntry> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(FolderPath(folder), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!MatchesName(part, name) || IsSidecar(name)) continue;
    std::error_code unknown;
    const bool is_link = entry->is_symlink(unknown), is_folder = entry->is_directory(unknown);
    if (unknown) FailUnlessAbsent(unknown.value(), folder + name);
    entries.push_back({folder + name, is_folder, is_link});
  }
  if (error) FailUnlessAbsent(error.value(), FolderPath(folder));
  std::ranges::sort(entries, {}, &FolderEntry::path);
  return entries;
}

// Adds a folder to `visited`, whatever links lead to it. Returns whether it exists and is new.
bool VisitFolder(const std::string& folder, std::set<FileIdentity>& visited) {
  const FileIdentity identity = IdentityOf(FolderPath(folder));
  if (identity != FileIdentity()) return visited.insert({identity.device, identity.inode}).second;
  FailUnlessAbsent(errno, FolderPath(folder));
  return false;
}

// The roots and all folders below them. Links are followed last, so a folder keeps its own name.
std::vector<std::string> FoldersBelow(const std::vector<std::string>& roots) {
  std::vector<std::string> folders;
  std::set<FileIdentity> visited;
  for (std::deque<std::string> pending(roots.begin(), roots.end()); !pending.empty();) {
    std::string folder = std::move(pending.front());
    pending.pop_front();
    if (!VisitFolder(folder, visited)) continue;
    for (const FolderEntry& entry : MatchEntries(folder, "*")) {
      if (!entry.is_folder) continue;
      pending.insert(entry.is_link ? pending.end() : pending.begin(), entry.path + "/");
    }
    folders.push_back(std::move(folder));
  }
  return folders;
}

enum class Wanted { kFolders, kFiles, kAnything };

// What one part of a pattern, between slashes, matches in each of the folders.
std::vector<std::string> MatchPart(const std::vector<std::string>& folders, const std::string& part,
                                   Wanted wanted) {
  const std::string slash = wanted == Wanted::kFolders ? "/" : "";
  std::vector<std::string> matches;
  for (const std::string& folder : folders) {
    if (part.find_first_of("*?[\\") != std::string::npos) {
      for (const FolderEntry& entry : MatchEntries(folder, part)) {
        if (wanted == (entry.is_folder ? Wanted::kFiles : Wanted::kFolders)) continue;
        matches.push_back(entry.path + slash);
      }
      continue;
    }
    const std::string path = folder + part;
    if (struct stat status{}; lstat(path.c_str(), &status) == 0) {
      matches.push_back(path + slash);
    } else {
      FailUnlessAbsent(errno, path);
    }
  }
  return matches;
}

// The home folder that "~" or "~user" stands for. Any other part is unchanged.
std::string HomeOf(const std::string& part) {
  if (!part.starts_with('~')) return part;
  if (std::string home = ExpandHome(part); home != part) return home;
  const passwd* user = part == "~" ? getpwuid(getuid()) : getpwnam(part.c_str() + 1);
  return user != nullptr ? user->pw_dir : part;
}

FileStamp StampFrom(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec);
  };
  return {status.st_size, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

}  // namespace

std::vector<Path> Glob(const std::string& pattern) {
  if (access(pattern.c_str(), F_OK) == 0) return {pattern};
  std::deque<std::string> parts = absl::StrSplit(pattern, '/');
  std::vector<std::string> matches = {""};
  if (const std::string root = HomeOf(parts[0]); root != parts[0] || pattern.starts_with('/')) {
    matches = {root + "/"};
    parts.pop_front();
  }
  if (parts.empty() || parts.back() == "**") parts.emplace_back(parts.empty() ? "" : "*");
  const std::string name = std::move(parts.back());
  parts.pop_back();

  for (const std::string& part : parts) {
    matches = part == "**" ? FoldersBelow(matches) : MatchPart(matches, part, Wanted::kFolders);
  }
  if (std::ranges::count(parts, "**") > 0) {
    std::set<FileIdentity> visited;
    std::erase_if(matches,
                  [&](const std::string& folder) { return !VisitFolder(folder, visited); });
  }
  const bool whole_tree = !parts.empty() && parts.back() == "**" && name == "*";
  matches = MatchPart(matches, name, whole_tree ? Wanted::kFiles : Wanted::kAnything);
  std::ranges::sort(matches);
  return {matches.begin(), matches.end()};
}

FileStamp StampOf(const Path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) FailOnFile("open", file);
  return StampFrom(status);
}

FileStamp StampOf(int descriptor, const Path& name) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) FailOnFile("read", name);
  return StampFrom(status);
}

void CreateFolder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return;
  errno = error.value();
  FailOnFile("create", folder);
}

bool IsSidecar(std::string_view name) {
  constexpr std::array kNames = {"thumbs.db",
                                 "ehthumbs.db",
                                 "desktop.ini",
                                 "$recycle.bin",
                                 "system volume information",
                                 ".ds_store",
                                 "__macosx",
                                 "icon\r",
                                 "lost+found",
                                 "@eadir",
                                 ".ipynb_checkpoints"};
  const std::string lower = absl::AsciiStrToLower(std::string(name));
  // macOS keeps a file's attributes in "._NAME", and Office marks an open file with "~$NAME". WSL
  // shows an NTFS stream as "NAME:STREAM", and Windows shows that colon as another character.
  return std::ranges::find(kNames, lower) != kNames.end() || lower.starts_with("._") ||
         lower.starts_with("~$") || lower.ends_with("zone.identifier") ||
         lower.starts_with("thumbs.db:");
}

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
