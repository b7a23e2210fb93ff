// Transfers from the hub: redirects, tokens, faults, kills and several processes.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "engine/hub/hub.h"
#include "tests/support/mock_hub.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::SizeIs;

class HubDownload : public HubFixture {
 protected:
  Path Blob() const { return root / "blobs" / MockHub::EtagOf(weights); }

  void MeddleWithBodies(const std::function<void(MockReply&)>& change) {
    hub.Meddle([change](const MockRequest& request, MockReply& reply) {
      if (request.method == "GET") change(reply);
    });
  }

  std::vector<std::string> Ranges() const {
    std::vector<std::string> ranges;
    for (const MockRequest& request : hub.Requests("GET")) ranges.push_back(request.range);
    return ranges;
  }

  // The hub must be paused.
  pid_t GetWeightsInChild() const {
    const pid_t child = fork();
    STARMOE_CHECK(child >= 0);
    if (child > 0) return child;
    try {
      _exit(Get("weights") == weights ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }

  static int StatusOf(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }

  // The limit only keeps a failure from hanging.
  static bool Eventually(const std::function<bool()>& holds) {
    for (int i = 0; i < 60'000 && !holds(); ++i) usleep(2000);
    return holds();
  }
};

TEST_F(HubDownload, KeepsTheTokenFromStorage) {
  MockHub storage;
  storage.Commit(first, {{"weights", weights}});
  hub.Meddle([&](const MockRequest& request, MockReply& reply) {
    reply = {302,
             {{"Location", storage.url() + request.path},
              {"X-Repo-Commit", first},
              {"X-Linked-ETag", "\"linked\""},
              {"X-Linked-Size", std::to_string(weights.size())},
              {"ETag", "W/\"redirect\""}},
             "Found"};
  });
  environment.Set("HF_TOKEN", "hf_secret");
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_TRUE(fs::exists(root / "blobs/linked"));
  EXPECT_THAT(hub.Requests(), Each(Field(&MockRequest::authorization, "Bearer hf_secret")));
  EXPECT_THAT(storage.Requests(), ElementsAre(Field(&MockRequest::authorization, "")));
}

TEST_F(HubDownload, TakesTheSizeOfASmallFileFromWhereItIsRedirected) {
  hub.Meddle([&](const MockRequest& request, MockReply& reply) {
    const MockReply redirect{
        307, {{"Location", "/api/file"}, {"X-Repo-Commit", first}, {"X-Linked-ETag", "linked"}}};
    reply = request.path == "/api/file" ? MockReply{200, {{"ETag", "other"}}, "small"} : redirect;
  });
  EXPECT_EQ(Get("config.json"), "small");
  EXPECT_TRUE(fs::exists(root / "blobs/linked"));
}

TEST_F(HubDownload, AnOriginIsASchemeAHostAndAPort) {
  EXPECT_EQ(OriginOf("HTTPS://user:password@Hub.Example/a?b"), "https://hub.example:443");
  EXPECT_EQ(OriginOf("http://hub.example:443"), "http://hub.example:443");
  EXPECT_EQ(OriginOf("https://hub.example@other.example"), "https://other.example:443");
  EXPECT_EQ(OriginOf("ftp://hub.example"), std::nullopt);
}

TEST_F(HubDownload, FollowsARenamedRepositoryWithTheSavedToken) {
  hub.Meddle([](const MockRequest& request, MockReply& reply) {
    if (!request.path.starts_with("/owner/old/")) return;
    reply = {307, {{"Location", "/owner/name/" + request.path.substr(11)}}, "Moved"};
  });
  home.Write("token", "hf_saved\n");
  EXPECT_EQ(Get("weights", "owner/old"), weights);
  EXPECT_THAT(hub.Requests(), Each(Field(&MockRequest::authorization, "Bearer hf_saved")));
  environment.Set("HF_TOKEN", "hf_a\r\nOther: header");
  EXPECT_THAT([] { Get("weights"); }, IsRejected("HF_TOKEN must hold a token"));
}

TEST_F(HubDownload, RefusesRedirectsToFilesAndInCircles) {
  AlwaysReply({302, {{"Location", "file://" + home.Write("private", "text").string()}}});
  EXPECT_THAT([] { Get("weights"); }, Fails("not http or https"));
  AlwaysReply({302, {{"Location", "/again"}}});
  EXPECT_THAT([] { Get("weights"); }, Fails("too many redirects"));
}

TEST_F(HubDownload, RetriesWhatMayPass) {
  hub.Meddle([count = 0](const MockRequest&, MockReply& reply) mutable {
    const std::vector<int> faults = {503, 429, 0};
    if (const int turn = count++ % 4; turn < 3) reply = {faults[turn], {}, "not the file"};
  });
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(hub.Requests(), SizeIs(8));
}

TEST_F(HubDownload, ReadsThePauseThatTheServerAsksFor) {
  const auto asked = [](int status, HttpHeaders headers) {
    const auto pause = HttpResponse{status, std::move(headers)}.AskedPause();
    return pause ? pause->count() : -1;
  };
  EXPECT_EQ(asked(429, {{"ratelimit", R"("resolvers";r=0;t=299)"}, {"retry-after", "5"}}), 299);
  EXPECT_EQ(asked(429, {{"ratelimit", R"("api";r=10;t=7, "pages" ; r=0 ; t=8)"}}), 8);
  EXPECT_EQ(asked(429, {{"ratelimit", R"("api";r=10;t=7)"}, {"retry-after", "120"}}), 120);
  EXPECT_EQ(asked(503, {{"ratelimit", R"("api";r=0;t=7)"}}), -1);
  EXPECT_EQ(asked(503, {{"retry-after", "-1"}}), -1);
}

TEST_F(HubDownload, WaitsUntilTheRateLimitIsReset) {
  using Clock = std::chrono::steady_clock;
  hub.Meddle([reset = Clock::time_point()](const MockRequest&, MockReply& reply) mutable {
    if (reset == Clock::time_point()) reset = Clock::now() + std::chrono::seconds(1);
    if (Clock::now() < reset) reply = {429, {{"RateLimit", R"("resolvers";r=0;t=1)"}}};
  });
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(hub.Requests("HEAD"), SizeIs(testing::Le(2)));
}

TEST_F(HubDownload, ALimitThatLastsIsARefusalAndNotAnAbsence) {
  ASSERT_TRUE(Get("config.json"));
  const auto get = [] { Get("weights"); };
  AlwaysReply({429, {{"RateLimit", R"("resolvers";r=0;t=86400)"}}});
  EXPECT_THAT(get, IsRejected("rate limit", "try again in", "HF_TOKEN"));
  EXPECT_THAT(hub.Requests("HEAD"), SizeIs(2));
  MeddleWithBodies([](MockReply& reply) { reply = {429}; });
  EXPECT_THAT(get, IsRejected("rate limit", "try again later"));
  AlwaysReply({402, {{"X-Error-Code", "EgressLimitReached"}}});
  EXPECT_THAT(get, IsRejected("allowance"));
}

TEST_F(HubDownload, SaysHowToRenewAnExpiredToken) {
  for (const char* code : {"", "RepoNotFound", "GatedRepo"}) {
    AlwaysReply({401, {{"X-Error-Code", code}}});
    home.Write("token", "hf_saved");
    environment.Set("HF_TOKEN", "");
    EXPECT_THAT([] { Get("weights"); }, IsRejected("expired", "`hf auth whoami`")) << code;
    environment.Set("HF_TOKEN", "hf_given");
    EXPECT_THAT([] { Get("weights"); }, IsRejected("expired", "set HF_TOKEN to a new")) << code;
  }
}

TEST_F(HubDownload, NeverAsksForMoreThan50GBAtOnce) {
  hub.Meddle([](const MockRequest& request, MockReply& reply) {
    reply.headers["Content-Length"] = "120000000000";
    if (request.method == "GET") reply = {400};
  });
  EXPECT_THAT([] { Get("weights"); }, Fails("HTTP status 400"));
  EXPECT_THAT(Ranges(), ElementsAre("bytes=0-4294967295"));
}

TEST_F(HubDownload, JoinsTheRangesOfALargeFile) {
  MeddleWithBodies([count = 0](MockReply& reply) mutable {
    if (count++ == 1) reply.cut_at = 5000;
  });
  DownloadProgress progress("weights", std::ssize(weights));
  Download(
      {.url = hub.url() + "/owner/name/resolve/main/weights", .patience = std::chrono::hours(1)},
      {std::ssize(weights), MockHub::EtagOf(weights), 30'000}, home / "blob", progress);
  EXPECT_EQ(ReadFile(home / "blob"), weights);
  EXPECT_THAT(Ranges(), ElementsAre("bytes=0-29999", "bytes=30000-59999", "bytes=35000-64999",
                                    "bytes=65000-"));
}

TEST_F(HubDownload, PublishesNothingWithTheWrongChecksum) {
  // These are what sha256sum, `git hash-object` and sha1sum print for "abc".
  for (const char* etag :
       {"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f", "a9993e364706816aba3e25717850c26c9cd0d89d"}) {
    AlwaysReply({200, {{"X-Repo-Commit", first}, {"ETag", etag}}, "abd"});
    EXPECT_THAT([] { Get("weights"); }, Fails("owner/name/weights arrived damaged"));
    EXPECT_TRUE(fs::is_empty(root / "blobs"));
    AlwaysReply({200, {{"X-Repo-Commit", first}, {"ETag", etag}}, "abc"});
    EXPECT_EQ(Get("weights"), "abc");
    fs::remove_all(root);
  }
}

TEST_F(HubDownload, TheChecksumCoversWhatAnEarlierRunLeft) {
  home.Write(IncompletePath(Blob()).string(), std::string(1000, '\0'));
  EXPECT_THAT([] { Get("weights"); }, Fails("arrived damaged"));
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(Ranges(), ElementsAre("bytes=1000-", ""));
}

TEST_F(HubDownload, GoesOnForAsLongAsItGains) {
  MeddleWithBodies([](MockReply& reply) { reply.cut_at = 9000; });
  EXPECT_EQ(Get("weights"), weights);
  ASSERT_GT(Ranges().size(), Backoff::kRetries + 1);
  EXPECT_EQ(Ranges()[2], "bytes=18000-");
}

TEST_F(HubDownload, CopesWithAServerThatIgnoresRanges) {
  MeddleWithBodies([&, count = 0](MockReply& reply) mutable {
    reply = {200, {}, weights, count++ == 0 ? 1000 : std::string::npos};
  });
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(Ranges(), ElementsAre("", "bytes=1000-"));
}

TEST_F(HubDownload, DropsAStalledConnection) {
  environment.Set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  MeddleWithBodies([](MockReply& reply) {
    if (reply.status == 200) reply.cut_at = 1000, reply.stall = true;
  });
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_EQ(Ranges().back(), "bytes=1000-");
}

TEST_F(HubDownload, AFileThatExistsIsNeverReportedAbsent) {
  ASSERT_TRUE(Get("config.json"));
  MeddleWithBodies([](MockReply& reply) { reply = {500}; });
  EXPECT_THAT([] { Get("weights"); }, Fails("HTTP status 500"));
  EXPECT_THAT(Ranges(), SizeIs(1 + 1 + Backoff::kRetries));
}

TEST_F(HubDownload, PublishesNothingOfTheWrongSize) {
  const auto get = [] { Get("weights"); };
  MeddleWithBodies([](MockReply& reply) { reply.body.pop_back(); });
  EXPECT_THAT(get, Fails("sent something else"));
  MeddleWithBodies(
      [&](MockReply& reply) { reply = {200, {{"Content-Length", ""}}, weights + "!"}; });
  EXPECT_THAT(get, Fails("sent something else"));
  MeddleWithBodies([](MockReply& reply) { reply = {200, {{"Content-Length", ""}}, "0123"}; });
  EXPECT_THAT(get, Fails("ended early"));
  MeddleWithBodies([&](MockReply& reply) {
    reply.headers["Content-Range"] = fmt::format("bytes 0-9/{}", weights.size());
  });
  EXPECT_THAT(get, Fails("sent something else"));
  EXPECT_FALSE(fs::exists(Blob()));
  EXPECT_TRUE(fs::is_empty(root / "snapshots" / first));
  hub.Meddle({});
  EXPECT_EQ(Get("weights"), weights);
}

TEST_F(HubDownload, AnEmptyFileIsAFile) {
  hub.Commit(second, {{"empty", ""}});
  EXPECT_EQ(Get("empty"), "");
}

TEST_F(HubDownload, ResumesAfterAKill) {
  MeddleWithBodies([](MockReply& reply) { reply.cut_at = 1000, reply.stall = true; });
  hub.Pause();
  const pid_t child = GetWeightsInChild();
  hub.Resume();
  EXPECT_TRUE(Eventually([&] { return SizeOnDisk(IncompletePath(Blob())) == 1000; }));
  kill(child, SIGKILL);
  EXPECT_EQ(StatusOf(child), SIGKILL);
  EXPECT_FALSE(fs::exists(Blob()));
  EXPECT_TRUE(fs::is_empty(root / "snapshots" / first));
  hub.Meddle({});
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(Ranges(), ElementsAre("", "bytes=1000-"));
}

TEST_F(HubDownload, OneProcessDownloadsAndTheRestWait) {
  hub.Pause();
  std::vector<pid_t> children(4);
  for (pid_t& child : children) child = GetWeightsInChild();
  {
    // Held as Python would hold it, until every child has found the file missing.
    const Path locks = home / "hub/.locks/models--owner--name";
    fs::create_directories(locks);
    OutputFile lock(locks / (MockHub::EtagOf(weights) + ".lock"));
    EXPECT_TRUE(lock.TryLock());
    hub.Resume();
    EXPECT_TRUE(Eventually([&] { return hub.Requests("HEAD").size() == children.size(); }));
    EXPECT_THAT(Ranges(), SizeIs(0));
  }
  for (const pid_t child : children) EXPECT_EQ(StatusOf(child), 0);
  EXPECT_THAT(Ranges(), SizeIs(1));
}

TEST_F(HubDownload, WritersWithoutALockDoNotSpoilTheFile) {
  const auto download = [&] {
    DownloadProgress progress("weights", std::ssize(weights));
    Download(
        {.url = hub.url() + "/owner/name/resolve/main/weights", .patience = std::chrono::hours(1)},
        {std::ssize(weights), MockHub::EtagOf(weights)}, home / "blob", progress);
  };
  MeddleWithBodies([](MockReply& reply) { reply.cut_at = 9000; });
  {
    const std::jthread other(download);
    download();
  }
  EXPECT_EQ(ReadFile(home / "blob"), weights);
}

}  // namespace
}  // namespace starmoe
