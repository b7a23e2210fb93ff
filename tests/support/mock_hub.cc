#include "tests/support/mock_hub.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <openssl/sha.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "engine/base/error.h"
#include "engine/hub/http.h"

namespace starmoe {
namespace {

std::optional<MockRequest> ReadRequest(int connection) {
  std::string text;
  while (!text.ends_with("\r\n\r\n")) {
    std::array<char, 4096> block;
    const ssize_t count = read(connection, block.data(), block.size());
    if (count <= 0) return std::nullopt;
    text.append(block.data(), count);
  }
  const std::vector<std::string> lines = absl::StrSplit(text, "\r\n");
  const std::vector<std::string> words = absl::StrSplit(lines[0], ' ');
  MockRequest request{words.at(0), words.at(1)};
  for (const std::string& line : lines) {
    const std::pair<std::string, std::string> header = absl::StrSplit(line, ": ");
    if (header.first == "Authorization") request.authorization = header.second;
    if (header.first == "Range") request.range = header.second;
  }
  return request;
}

}  // namespace

MockHub::MockHub() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  STARMOE_CHECK(bind(listener_, generic, size) == 0 && listen(listener_, 64) == 0 &&
                getsockname(listener_, generic, &size) == 0);
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  Resume();
}

MockHub::~MockHub() {
  Pause();
  for (const int connection : stalled_) close(connection);
  close(listener_);
}

void MockHub::Pause() {
  paused_ = true;
  if (thread_.joinable()) thread_.join();
}

void MockHub::Resume() {
  paused_ = false;
  thread_ = std::thread([this] {
    while (!paused_) {
      pollfd waiting{listener_, POLLIN};
      if (poll(&waiting, 1, 5) <= 0) continue;
      const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
      if (connection >= 0) Serve(connection);
    }
  });
}

std::string MockHub::EtagOf(const std::string& content) {
  const std::string blob = fmt::format("blob {}", content.size()) + '\0' + content;
  std::string digest(SHA_DIGEST_LENGTH, '\0');
  SHA1(reinterpret_cast<const unsigned char*>(blob.data()), blob.size(),
       reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest);
}

void MockHub::Commit(const std::string& commit, Files files, const std::string& branch) {
  const std::scoped_lock lock(mutex_);
  commits_[commit] = std::move(files);
  branches_[branch] = commit;
}

void MockHub::Meddle(Meddler meddler) {
  const std::scoped_lock lock(mutex_);
  meddler_ = std::move(meddler);
}

std::vector<MockRequest> MockHub::Requests(const std::string& method) const {
  const std::scoped_lock lock(mutex_);
  std::vector<MockRequest> requests = requests_;
  std::erase_if(requests, [&](const auto& one) { return !method.empty() && one.method != method; });
  return requests;
}

void MockHub::Serve(int connection) {
  MockReply reply;
  if (const std::optional<MockRequest> request = ReadRequest(connection)) {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(*request);
    reply = Answer(*request);
    if (meddler_) meddler_(*request, reply);
    reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
    std::string text = fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\n", reply.status);
    for (const auto& [name, value] : reply.headers) {
      if (!value.empty()) text += fmt::format("{}: {}\r\n", name, value);
    }
    text += "\r\n" + (request->method == "GET" ? reply.body.substr(0, reply.cut_at) : "");
    if (reply.status != 0) send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  }
  if (reply.stall) {
    stalled_.push_back(connection);
  } else {
    close(connection);
  }
}

MockReply MockHub::Answer(const MockRequest& request) const {
  const std::string prefix = "/owner/name/resolve/";
  if (!request.path.starts_with(prefix)) return {404, {{"X-Error-Code", "RepoNotFound"}}};
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(request.path.substr(prefix.size()), absl::MaxSplits('/', 1));
  const auto& [revision, file] = parts;
  const std::string commit = branches_.contains(revision) ? branches_.at(revision) : revision;
  if (!commits_.contains(commit)) return {404, {{"X-Error-Code", "RevisionNotFound"}}};
  if (!commits_.at(commit).contains(file)) {
    return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit}}};
  }
  const std::string& content = commits_.at(commit).at(file);
  MockReply reply{200, {{"X-Repo-Commit", commit}, {"ETag", '"' + EtagOf(content) + '"'}}, content};
  if (!request.range.empty()) {
    const size_t first = std::stoul(request.range.substr(request.range.find('=') + 1));
    const std::string bound = request.range.substr(request.range.find('-') + 1);
    const size_t last = std::min(bound.empty() ? SIZE_MAX : std::stoul(bound), content.size() - 1);
    reply.status = 206;
    reply.headers["Content-Range"] = fmt::format("bytes {}-{}/{}", first, last, content.size());
    reply.body = content.substr(first, last + 1 - first);
  }
  return reply;
}

HubEnvironment::HubEnvironment(const std::string& endpoint, const std::string& home)
    : first_pause_(Backoff::SetFirstPause(std::chrono::milliseconds(1))) {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH",
                           "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                           "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    Set(name, "");
  }
  Set("HF_ENDPOINT", endpoint);
  Set("HF_HOME", home);
  Set("no_proxy", "*");
  // A busy machine must not look like a stalled server.
  Set("HF_HUB_ETAG_TIMEOUT", "300");
  Set("HF_HUB_DOWNLOAD_TIMEOUT", "300");
}

HubEnvironment::~HubEnvironment() {
  Backoff::SetFirstPause(first_pause_);
  for (const auto& [name, value] : before_) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
}

void HubEnvironment::Set(const std::string& name, const std::string& value) {
  const char* before = std::getenv(name.c_str());
  before_.emplace(name, before != nullptr ? std::optional<std::string>(before) : std::nullopt);
  setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace starmoe
