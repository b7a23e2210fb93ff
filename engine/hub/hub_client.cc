#include "engine/hub/hub_client.h"

#include <absl/strings/numbers.h>

#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/hub/hub_cache.h"

namespace starmoe {
namespace {

// A large file is a redirect to storage. These describe the file, and the usual ones the redirect.
constexpr const char* kLinkedEtag = "x-linked-etag";
constexpr const char* kLinkedSize = "x-linked-size";

std::string EtagOf(const HttpResponse& response) {
  std::string etag = response.RouteHeader(kLinkedEtag);
  if (etag.empty()) etag = response.Header("etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// Python renews a saved token that has expired, whenever it uses it. A variable hides that token.
std::string HowToRenewToken(const HubSettings& settings) {
  if (settings.token_is_saved) {
    return "run `hf auth whoami` to renew it, or `hf auth login` to replace it";
  }
  return fmt::format("set {} to a new one, or unset it and run `hf auth login`",
                     settings.token_source);
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)) {}

HttpRequest HubClient::RequestFor(const std::string& revision, const std::string& file) const {
  return {.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_,
                             EscapeForUrl(revision), EscapeForUrl(file, "/")),
          .token = settings_.token};
}

HubFile HubClient::LookUp(const std::string& revision, const std::string& file, bool hurry) const {
  HttpRequest request = RequestFor(revision, file);
  request.patience = settings_.lookup_timeout;
  request.final_header = kLinkedSize;  // Storage may refuse a HEAD.
  Backoff backoff;
  for (;;) {
    const HttpResponse response = Send(request);
    const int retries = hurry && response.status == 0 ? 1 : Backoff::kRetries;
    if (!response.transient || !backoff.Wait(response, retries)) {
      return Interpret(response, revision, file);
    }
  }
}

HubFile HubClient::Interpret(const HttpResponse& response, const std::string& revision,
                             const std::string& file) const {
  RejectIfRefused(response, revision);
  if (!response.failure.empty() || (response.status >= 400 && response.status != 404)) {
    Fail(ErrorCode::kUnavailable, "cannot reach {} for {}: {}", settings_.origin, repository_,
         response.Problem());
  }
  HubFile found{HubFile::State::kPresent, response.RouteHeader("x-repo-commit"), EtagOf(response)};
  if (response.status == 404) {
    if (found.commit.empty() || response.Header("x-error-code") != "EntryNotFound") {
      return {HubFile::State::kNotServed};
    }
    found.state = HubFile::State::kAbsent;
  } else {
    std::string size = response.Header(kLinkedSize);
    if (size.empty() && response.status == 200) size = response.Header("content-length");
    if (found.commit.empty() || found.etag.empty() || !absl::SimpleAtoi(size, &found.size)) {
      Fail(ErrorCode::kUnavailable,
           "{} gave no commit, etag or size for {}/{}, so it does not seem to be a hub; check "
           "HF_ENDPOINT and any proxy",
           settings_.origin, repository_, file);
    }
  }
  if (!IsCommit(found.commit) || (IsCommit(revision) && found.commit != revision)) {
    Fail(ErrorCode::kDataLoss, "{} gave a wrong commit for {}/{}", settings_.origin, repository_,
         file);
  }
  if (found.state == HubFile::State::kPresent && (!IsEtag(found.etag) || found.size < 0)) {
    Fail(ErrorCode::kDataLoss, "{} gave a malformed etag or size for {}/{}", settings_.origin,
         repository_, file);
  }
  return found;
}

// A limit is a refusal, so that a file behind it is never taken for one that the model lacks.
void HubClient::RejectIfLimited(const HttpResponse& response) const {
  if (response.Header("x-error-code") == "EgressLimitReached") {
    Reject("{} refuses {}: the account has used up its allowance of downloads", settings_.origin,
           repository_);
  }
  if (response.status != 429) return;
  const std::optional<std::chrono::seconds> pause = response.AskedPause();
  Reject("the rate limit of {} is reached, so {} cannot be fetched; try again {}{}",
         settings_.origin, repository_,
         pause ? "in " + HumanDuration(static_cast<double>(pause->count())) : "later",
         settings_.token.empty() ? ", or set HF_TOKEN for a limit of your own" : "");
}

// The server's own words are never shown, as they could repeat the token.
void HubClient::RejectIfRefused(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.Header("x-error-code");
  const bool token_refused = response.status == 401 && !settings_.token.empty();
  std::string advice = "set HF_TOKEN or run `hf auth login`";
  if (!settings_.token.empty()) {
    advice = fmt::format("check that the token in {} may read it", settings_.token_source);
    if (token_refused) advice += ". If it has expired, " + HowToRenewToken(settings_);
  }
  RejectIfLimited(response);
  if (code == "RevisionNotFound") Reject("{} has no revision {}", repository_, revision);
  if (code == "GatedRepo") {
    Reject("{} is gated: ask for access on its page at the hub, and {}", repository_, advice);
  }
  if (token_refused && code != "RepoNotFound") {
    Reject(
        "{} does not accept the token in {}, which may have expired: {}. A public model needs "
        "none, and HF_HUB_DISABLE_IMPLICIT_TOKEN=1 sends none",
        settings_.origin, settings_.token_source, HowToRenewToken(settings_));
  }
  // To a stranger the hub does not say whether a private repository exists.
  if (code == "RepoNotFound" || response.status == 401) {
    Reject("{} has no repository {}; if it is private, {}", settings_.origin, repository_, advice);
  }
  if (response.status == 403) {
    Reject("{} refuses access to {}: {}", settings_.origin, repository_, advice);
  }
}

void HubClient::DownloadTo(const Path& path, const std::string& file, const HubFile& found,
                           DownloadProgress& progress) const {
  // Each try starts at the hub, because the address in storage expires.
  HttpRequest request = RequestFor(found.commit, file);
  request.patience = settings_.download_timeout;
  const HttpResponse response = Download(request, {found.size, found.etag}, path, progress);
  if (SizeOnDisk(path) == found.size) return;
  RejectIfLimited(response);
  // Storage and firewalls refuse too, and no token would help with those.
  if (!response.Header("x-error-code").empty()) RejectIfRefused(response, found.commit);
  Fail(ErrorCode::kUnavailable, "cannot download {}: {}; another run goes on from here",
       progress.label(), response.Problem());
}

}  // namespace starmoe
