#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/hub/hub.h"
#include "tests/support/files.h"

namespace starmoe {

struct MockRequest {
  std::string method, path;
  std::string authorization, range;  // Empty if not sent.
};

struct MockReply {
  int status = 200;  // 0 sends nothing at all.
  // Content-Length is added unless it is here. Those with no value are left out.
  std::map<std::string, std::string> headers;
  std::string body;
  size_t cut_at = std::string::npos;  // Sends only this much of the body,
  bool stall = false;                 // and then keeps the connection open.
};

// An HTTP server on loopback that answers as the hub does for one repository, "owner/name".
class MockHub {
 public:
  using Files = std::map<std::string, std::string>;
  // Runs on the server's thread, and may change the reply that the hub would give.
  using Meddler = std::function<void(const MockRequest&, MockReply&)>;

  MockHub();
  ~MockHub();
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;

  const std::string& url() const { return url_; }

  static std::string EtagOf(const std::string& content);

  // Adds a commit and moves a branch, as it is spelled in an address, to it.
  void Commit(const std::string& commit, Files files, const std::string& branch = "main");
  void Meddle(Meddler meddler);

  // All so far, or those of one method.
  std::vector<MockRequest> Requests(const std::string& method = "") const;

  // In between there is no thread, so it is safe to fork, and connections queue.
  void Pause();
  void Resume();

 private:
  void Serve(int connection);
  MockReply Answer(const MockRequest& request) const;

  int listener_;
  std::string url_;
  std::atomic<bool> paused_ = false;
  std::thread thread_;
  std::vector<int> stalled_;

  mutable std::mutex mutex_;
  std::map<std::string, Files> commits_;
  std::map<std::string, std::string> branches_;
  Meddler meddler_;
  std::vector<MockRequest> requests_;
};

// Points the hub's variables at a mock and a home of the test's own, and shortens the pauses
// between tries, until it is destroyed.
class HubEnvironment {
 public:
  HubEnvironment(const std::string& endpoint, const std::string& home);
  ~HubEnvironment();
  HubEnvironment(const HubEnvironment&) = delete;
  HubEnvironment& operator=(const HubEnvironment&) = delete;

  void Set(const std::string& name, const std::string& value);

 private:
  std::map<std::string, std::optional<std::string>> before_;
  std::chrono::milliseconds first_pause_;
};

// A hub with one commit, and an empty cache.
class HubFixture : public testing::Test {
 protected:
  HubFixture() {
    for (int i = 0; i < 20'000; ++i) weights += std::to_string(i);
    hub.Commit(first, {{"config.json", "{}"}, {"weights", weights}, {"sub/a%20b", "deep"}});
  }

  // The content, by a new object, as another run would get it.
  static std::optional<std::string> Get(const std::string& file,
                                        const std::string& name = "owner/name") {
    HubRepository repository(name);
    if (!repository.Fetch(file)) return std::nullopt;
    return ReadFile(repository.folder() / file);
  }

  // Matches an error that is not the user's.
  static auto Fails(const std::string& part) {
    return testing::Throws<Error>(
        testing::AllOf(testing::Property(&Error::exit_status, 1),
                       testing::Property(&Error::what, testing::HasSubstr(part))));
  }

  void AlwaysReply(const MockReply& fixed) {
    hub.Meddle([fixed](const MockRequest&, MockReply& reply) { reply = fixed; });
  }

  const std::string first = std::string(40, 'a'), second = std::string(40, 'b');
  std::string weights;
  ScratchFolder home;
  const Path root = home / "hub/models--owner--name";
  MockHub hub;
  HubEnvironment environment{hub.url(), home.path()};
};

}  // namespace starmoe
