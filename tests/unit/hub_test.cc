// Names, the cache's layout, and what Fetch answers when the hub refuses or cannot be asked.

#include "engine/hub/hub.h"

#include "recipes/recipe/recipe.h"
#include "tests/support/mock_hub.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

class Hub : public HubFixture {
 protected:
  void Plant(const std::string& file, const std::string& content) {
    fs::create_directories((root / file).parent_path());
    OutputFile(root / file).Write(content);
  }

  void ActAsMirror() {
    hub.Meddle([](const MockRequest&, MockReply& reply) {
      if (reply.status == 404) reply.headers.clear();
    });
  }
};

TEST_F(Hub, KnowsANameByItsSpelling) {
  for (const char* name : {"a/b", "Qwen/Qwen1.5-MoE_A2.7B", "a/b@v1.0", "a/b@refs/pr/1"}) {
    EXPECT_TRUE(IsHubName(name)) << name;
  }
  for (const char* name : {"", "a", "a/", "/a", "a/b/c", "./a", "../a", "~/a", "a/b c", "a--b/c",
                           "a/b.git", "a/b@", "a/b@..", "a/b@../c", "a/b@/c", "a/b@c\n"}) {
    EXPECT_FALSE(IsHubName(name)) << name;
  }
  EXPECT_THAT([] { Get("config.json", "a/b/c"); }, IsRejected("owner/name"));
}

TEST_F(Hub, WritesPythonsLayout) {
  EXPECT_EQ(Get("sub/a b"), "deep");
  EXPECT_EQ(Get("absent"), std::nullopt);
  const std::string etag = MockHub::EtagOf("deep");
  EXPECT_EQ(ReadFile(root / "refs/main"), first);
  EXPECT_EQ(fs::read_symlink(root / "snapshots" / first / "sub/a b"), "../../../blobs/" + etag);
  EXPECT_EQ(ReadFile(root / ".no_exist" / first / "absent"), "");
  EXPECT_EQ(std::distance(fs::directory_iterator(root / "blobs"), {}), 1);
}

TEST_F(Hub, ReadsPythonsLayoutWithoutARequest) {
  Plant("refs/main", second);
  Plant("snapshots/" + second + "/config.json", "cached");
  Plant(".no_exist/" + second + "/marked", "");
  EXPECT_EQ(Get("config.json"), "cached");
  EXPECT_EQ(Get("config.json", "owner/name@" + second), "cached");
  EXPECT_EQ(Get("marked"), std::nullopt);
  Plant("trees/" + second + ".json", R"({"format_version": 1, "files": {"config.json": {}}})");
  EXPECT_EQ(Get("unlisted"), std::nullopt);
  EXPECT_THAT(hub.Requests(), IsEmpty());
}

TEST_F(Hub, StaysAtOneCommitUntilItsRefIsDeleted) {
  HubRepository repository("owner/name");
  EXPECT_FALSE(repository.Fetch("absent"));
  EXPECT_TRUE(fs::is_directory(repository.folder()));
  hub.Commit(second, {{"config.json", "new"}, {"weights", weights}});
  EXPECT_EQ(Get("config.json"), "{}");
  fs::remove(root / "refs/main");
  EXPECT_EQ(Get("config.json"), "new");
  ASSERT_TRUE(repository.Fetch("weights"));
  EXPECT_EQ(repository.folder(), root / "snapshots" / first);
  EXPECT_EQ(Get("weights"), weights);
  EXPECT_THAT(hub.Requests("GET"), SizeIs(3)) << "the commits share the weights";
}

TEST_F(Hub, FollowsTheProcessThatPinnedFirst) {
  hub.Commit(second, {{"config.json", "new"}});
  hub.Meddle([&](const MockRequest&, MockReply&) {
    fs::create_directories(root / "snapshots" / first);
    Plant("refs/main", first);
  });
  EXPECT_EQ(Get("config.json"), "{}");
}

TEST_F(Hub, TakesABranchOrACommit) {
  hub.Commit(second, {{"config.json", "new"}}, "refs%2Fpr%2F1");
  EXPECT_EQ(Get("config.json", "owner/name@" + first), "{}");
  EXPECT_FALSE(fs::exists(root / "refs"));
  EXPECT_EQ(Get("config.json", "owner/name@refs/pr/1"), "new");
  EXPECT_EQ(ReadFile(root / "refs/refs/pr/1"), second);
}

TEST_F(Hub, MendsADamagedCache) {
  Plant("refs/main", "../../elsewhere");
  Plant("blobs/" + MockHub::EtagOf(weights), "short");
  EXPECT_EQ(Get("weights"), weights);
  fs::remove_all(root / "blobs");
  EXPECT_EQ(Get("weights"), weights);
}

TEST_F(Hub, FindsTheCacheAsPythonDoes) {
  const auto cache = [] { return ReadHubSettings().cache; };
  environment.Set("HOME", home / "user");
  environment.Set("XDG_CACHE_HOME", home / "xdg");
  EXPECT_EQ(cache(), home / "hub");
  environment.Set("HF_HUB_CACHE", "~/models");
  EXPECT_EQ(cache(), home / "user/models");
  environment.Set("HF_HUB_CACHE", "$HOME/${HOME_THAT_IS_UNSET}/models");
  EXPECT_EQ(cache(), home / "user/${HOME_THAT_IS_UNSET}/models");
  environment.Set("HF_HUB_CACHE", "");
  environment.Set("HF_HOME", "");
  EXPECT_EQ(cache(), home / "xdg/huggingface/hub");
  environment.Set("XDG_CACHE_HOME", "");
  EXPECT_EQ(cache(), home / "user/.cache/huggingface/hub");
  environment.Set("HF_ENDPOINT", "no address");
  EXPECT_THAT(cache, IsRejected("HF_ENDPOINT"));
}

TEST_F(Hub, TellsRefusalsApart) {
  const auto get = [] { Get("config.json"); };
  EXPECT_THAT([] { Get("config.json", "owner/other"); }, IsRejected("no repository owner/other"));
  EXPECT_THAT([] { Get("config.json", "owner/name@v9"); }, IsRejected("no revision v9"));
  AlwaysReply({401, {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT(get, IsRejected("is gated", "hf auth login"));
  AlwaysReply({401});
  EXPECT_THAT(get, IsRejected("no repository", "private", "HF_TOKEN"));
  environment.Set("HF_TOKEN", "hf_secret");
  EXPECT_THAT(get, IsRejected("does not accept the token in HF_TOKEN"));
  AlwaysReply({403});
  EXPECT_THAT(get, IsRejected("refuses access", "may read it"));
  EXPECT_THAT(hub.Requests(), SizeIs(6)) << "none is tried again";
  EXPECT_FALSE(fs::exists(root));
}

TEST_F(Hub, ARefusalIsNotTakenForAbsence) {
  ASSERT_TRUE(Get("config.json"));
  AlwaysReply({401, {{"X-Error-Code", "GatedRepo"}}});
  EXPECT_THAT([] { Get("weights"); }, IsRejected("is gated", "HF_HUB_OFFLINE=1", "refs/main"));
}

TEST_F(Hub, UnderstandsAMirrorsBare404) {
  ActAsMirror();
  EXPECT_THAT([] { Get("config.json", "owner/other"); }, IsRejected("no repository owner/other"));
  EXPECT_EQ(Get("absent"), std::nullopt);
  const size_t requests = hub.Requests().size();
  EXPECT_EQ(Get("absent"), std::nullopt);
  EXPECT_THAT(hub.Requests(), SizeIs(requests));

  // What one mirror lacks is not held against another, nor shown to Python.
  EXPECT_FALSE(fs::exists(root / ".no_exist" / first / "absent"));
  MockHub fuller;
  fuller.Commit(first, {{"absent", "here"}});
  environment.Set("HF_ENDPOINT", fuller.url() + "/");
  EXPECT_EQ(Get("absent"), "here");
}

TEST_F(Hub, OfflineUsesOnlyTheSnapshot) {
  ASSERT_FALSE(Get("absent"));
  environment.Set("HF_HUB_OFFLINE", "1");
  EXPECT_THAT([] { Get("config.json"); }, IsRejected("owner/name@main", "HF_HUB_OFFLINE"));
  Plant("snapshots/" + first + "/config.json", "cached");
  EXPECT_EQ(Get("config.json"), "cached");
  EXPECT_EQ(Get("weights"), std::nullopt);
  EXPECT_THAT(hub.Requests(), SizeIs(1));
  environment.Set("HF_HUB_OFFLINE", "0");
  EXPECT_EQ(Get("weights"), weights);
}

TEST_F(Hub, IsNotAskedForAParentWhileTheRecipeHasAMistake) {
  EXPECT_THAT([] { LoadRecipe("finetune", {"model.init_from=owner/name", "train.stepz=1"}); },
              IsRejected("train.stepz"));
  EXPECT_THAT(hub.Requests(), SizeIs(0));
}

TEST_F(Hub, GivesUpOnAnUnreachableHubOnce) {
  ASSERT_TRUE(Get("config.json"));
  AlwaysReply({0});
  const size_t before = hub.Requests().size();
  testing::internal::CaptureStderr();
  EXPECT_EQ(Get("weights"), std::nullopt);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("warning: cannot reach"));
  EXPECT_EQ(Get("other"), std::nullopt);
  EXPECT_THAT(hub.Requests(), SizeIs(before + 2));
  EXPECT_FALSE(fs::exists(root / ".no_exist"));
}

TEST_F(Hub, AnUnreachableHubIsAnErrorWithoutASnapshotFromBefore) {
  HubRepository filling("owner/name");
  ASSERT_TRUE(filling.Fetch("config.json"));
  AlwaysReply({0});
  EXPECT_THAT([&] { filling.Fetch("weights"); }, Fails("cannot reach"));
  EXPECT_THAT([] { Get("weights", "owner/other"); }, Fails("cannot reach"));
  AlwaysReply({200, {}, "<html>Please sign in</html>"});
  EXPECT_THAT([] { Get("weights", "owner/other"); }, Fails("does not seem to be a hub"));
}

TEST_F(Hub, WorksFromACacheThatCannotBeWritten) {
  Plant("refs/main", first);
  Plant("snapshots/" + first + "/config.json", "cached");
  // Files in the folders' places stop root too, as permissions would not.
  Plant(".no_exist", "");
  Plant("../.locks", "");
  EXPECT_EQ(Get("config.json"), "cached");
  EXPECT_EQ(Get("absent"), std::nullopt);
  EXPECT_THAT([] { Get("weights"); }, IsRejected("cannot download into", "HF_HUB_CACHE"));
}

TEST_F(Hub, NothingLeadsOutOfTheCache) {
  for (const char* file : {"", "/a", "../a", "a/../../b", "a//b", "a\\b", "a\n"}) {
    EXPECT_THAT([&] { Get(file); }, IsRejected("cannot name a file")) << file;
  }
  EXPECT_THAT(hub.Requests(), IsEmpty());
  AlwaysReply({200, {{"X-Repo-Commit", first}, {"ETag", "\"../../../a\""}}});
  EXPECT_THAT([] { Get("weights"); }, Fails("malformed etag"));
  AlwaysReply({200, {{"X-Repo-Commit", "../../../a"}, {"ETag", "e"}}});
  EXPECT_THAT([] { Get("weights"); }, Fails("wrong commit"));
  AlwaysReply({404, {{"X-Repo-Commit", "../../../a"}, {"X-Error-Code", "EntryNotFound"}}});
  EXPECT_THAT([] { Get("weights"); }, Fails("wrong commit"));
  AlwaysReply({200, {{"X-Repo-Commit", second}, {"ETag", "e"}}});
  EXPECT_THAT([&] { Get("weights", "owner/name@" + first); }, Fails("wrong commit"));
  EXPECT_TRUE(fs::is_empty(home.path()));
}

}  // namespace
}  // namespace starmoe
