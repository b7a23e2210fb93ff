#include "engine/hub/hub.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// This is huggingface_hub's rule. "--" would be ambiguous in the name of the cache's folder.
bool IsNamePart(const std::string& part) {
  return !part.empty() && part.size() <= 96 && IsWordCharacter(part.front()) &&
         IsWordCharacter(part.back()) && !absl::StrContains(part, "--") &&
         !absl::StrContains(part, "..") && std::ranges::all_of(part, [](char c) {
           return IsWordCharacter(c) || c == '-' || c == '.';
         });
}

std::string RepositoryOf(const std::string& name) {
  if (!IsHubName(name)) Reject("'{}' is not of the form owner/name or owner/name@revision", name);
  return name.substr(0, name.find('@'));
}

std::string RevisionOf(const std::string& name) {
  const size_t at = name.find('@');
  return at == std::string::npos ? "main" : name.substr(at + 1);
}

// Snapshots for which this process has given up on the hub, so that it waits and warns only once.
std::set<Path> given_up;
std::mutex given_up_mutex;

bool HasGivenUp(const Path& snapshot) {
  const std::scoped_lock lock(given_up_mutex);
  return given_up.contains(snapshot);
}

void GiveUp(const Path& snapshot) {
  const std::scoped_lock lock(given_up_mutex);
  given_up.insert(snapshot);
}

}  // namespace

bool IsHubName(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text.substr(0, text.find('@')), '/');
  const std::string revision = RevisionOf(text);
  return parts.size() == 2 && IsNamePart(parts[0]) && IsNamePart(parts[1]) &&
         !parts[1].ends_with(".git") && IsPathInRepository(revision) &&
         !absl::StrContains(revision, " ");
}

HubRepository::HubRepository(const std::string& name)
    : repository_(RepositoryOf(name)),
      revision_(RevisionOf(name)),
      client_(ReadHubSettings(), repository_),
      cache_(client_.settings().cache, repository_) {}

const Path& HubRepository::folder() const {
  STARMOE_CHECK(!folder_.empty(), "nothing of {} has been fetched", repository_);
  return folder_;
}

bool HubRepository::Fetch(const std::string& file) { return Find(file, /*download=*/true); }

bool HubRepository::Has(const std::string& file) { return Find(file, /*download=*/false); }

bool HubRepository::Find(const std::string& file, bool download) {
  if (!IsPathInRepository(file)) Reject("'{}' cannot name a file in {}", file, repository_);
  if (const std::optional<bool> cached = FindInCache(file)) return *cached;
  const std::optional<HubFile> found = Ask(file);
  if (!found) return false;
  if (commit_.empty()) {
    Adopt(cache_.Pin(revision_, found->commit));
    // The branch moved between another rank's question and ours.
    if (commit_ != found->commit) return Find(file, download);
  }
  served_ = true;
  if (found->state == HubFile::State::kPresent) {
    if (download) Store(file, *found);
    return true;
  }
  if (found->state == HubFile::State::kAbsent) {
    cache_.MarkAbsent(commit_, file);
  } else {
    cache_.MarkAbsentFrom(commit_, file, client_.settings().origin);
  }
  return false;
}

void HubRepository::Adopt(const std::string& commit) {
  commit_ = commit;
  folder_ = cache_.Snapshot(commit);
}

std::optional<bool> HubRepository::FindInCache(const std::string& file) {
  if (commit_.empty()) {
    const std::string commit = cache_.CommitOf(revision_);
    // A ref whose snapshot is missing is ignored.
    if (commit.empty() || !cache_.HasSnapshot(commit)) return std::nullopt;
    Adopt(commit);
  }
  if (cache_.Has(commit_, file)) return true;
  if (cache_.IsAbsent(commit_, file, client_.settings().origin)) return false;
  return std::nullopt;
}

// Returns nothing if the hub cannot be asked and the snapshot can stand in for it.
std::optional<HubFile> HubRepository::Ask(const std::string& file) {
  const bool can_do_without = !commit_.empty() && !filling_ && cache_.HasAnyFile(commit_);
  if (can_do_without && (client_.settings().offline || HasGivenUp(folder_))) return std::nullopt;
  if (client_.settings().offline) {
    Reject("{}@{} is not in {}, and HF_HUB_OFFLINE (or TRANSFORMERS_OFFLINE) forbids downloads",
           repository_, revision_, client_.settings().cache.string());
  }
  try {
    return LookUp(file, /*hurry=*/can_do_without);
  } catch (const Error& error) {
    if (!can_do_without) throw;
    if (error.input_at_fault()) {
      Reject("{}. The cache has commit {:.8} without {}: set HF_HUB_OFFLINE=1 to use it as it is{}",
             error.what(), commit_, file,
             IsCommit(revision_) ? ""
                                 : fmt::format(", or delete {} to take the newest",
                                               cache_.Ref(revision_).string()));
    }
    if (error.code() != ErrorCode::kUnavailable) throw;
    Warn("{}. Using only the cached files, without {}; HF_HUB_OFFLINE=1 does so without asking",
         error.what(), file);
    GiveUp(folder_);
    return std::nullopt;
  }
}

// Wraps HubClient::LookUp so that the result always has a commit.
HubFile HubRepository::LookUp(const std::string& file, bool hurry) const {
  const std::string& revision = commit_.empty() ? revision_ : commit_;
  HubFile found = client_.LookUp(revision, file, hurry);
  if (found.state != HubFile::State::kNotServed) return found;
  if (served_) return {found.state, commit_};
  // It is the file that is missing if the server has another, of those that most models have.
  for (const char* witness : {"config.json", "tokenizer_config.json", ".gitattributes"}) {
    if (witness == file) continue;
    found.commit = client_.LookUp(revision, witness, hurry).commit;
    if (!found.commit.empty()) return found;
  }
  // A mirror that lacks the commit is as good as none, which a snapshot can make up for.
  Fail(commit_.empty() ? ErrorCode::kInvalidArgument : ErrorCode::kUnavailable,
       "{} has no repository {}, or no revision {} of it", client_.settings().origin, repository_,
       revision);
}

void HubRepository::Store(const std::string& file, const HubFile& found) {
  filling_ = true;
  const Path blob = cache_.Blob(found.etag);
  DownloadProgress progress(repository_ + "/" + file, found.size);
  // Progress is also shown while waiting, since the rank that prints may not be the one to fetch.
  bool fetched = false;
  const auto lock = cache_.Lock(found.etag, [&] {
    fetched = true;
    progress.Show(std::max<int64_t>(SizeOnDisk(IncompletePath(blob)), 0));
  });
  if (!cache_.Has(commit_, file)) {
    if (SizeOnDisk(blob) != found.size) {
      client_.DownloadTo(blob, file, found, progress);
      fetched = true;
    }
    cache_.Link(commit_, file, found.etag);
  }
  if (fetched) progress.Finish();
}

}  // namespace starmoe
