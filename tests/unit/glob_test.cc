#include <gtest/gtest.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "data/core/file_system.h"
#include "tests/support/files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Globs : public testing::Test {
 protected:
  Globs() {
    for (const char* name : {"c/1.txt", "c/Z.txt", "c/a.txt", "c/a/2.txt", "c/a/b/3.txt",
                             "c/a/b/4.md", "c/.git/5.txt", "c/a/.6.txt"}) {
      folder.Write(name, "");
    }
  }

  std::vector<std::string> Match(const std::string& pattern) const {
    const std::string root = folder.path().string() + "/";
    std::vector<std::string> names;
    for (const Path& match : Glob(root + pattern)) {
      names.push_back(match.string().substr(root.size()));
    }
    return names;
  }

  const std::vector<std::string> texts = {"c/1.txt", "c/Z.txt", "c/a.txt", "c/a/2.txt",
                                          "c/a/b/3.txt"};
  ScratchFolder folder;
};

TEST_F(Globs, DoubleStarIsAnyNumberOfFolders) {
  for (const char* pattern : {"c/**/*.txt", "**/*.txt", "**/**/*.txt", "**/*/**/?.txt"}) {
    EXPECT_EQ(Match(pattern), texts) << pattern;
  }
  EXPECT_THAT(Match("**/b/*"), ElementsAre("c/a/b/3.txt", "c/a/b/4.md"));
  EXPECT_THAT(Match("**/2.txt"), ElementsAre("c/a/2.txt"));
  EXPECT_THAT(Match("c/**/"), ElementsAre("c/", "c/a/", "c/a/b/"));
  for (const char* pattern : {"c/a/**", "c/a/**/*"}) {
    EXPECT_THAT(Match(pattern), ElementsAre("c/a/2.txt", "c/a/b/3.txt", "c/a/b/4.md")) << pattern;
  }
  EXPECT_THAT(Match("c/a/**.txt"), ElementsAre("c/a/2.txt"));
  for (const char* pattern : {"absent/**", "c/1.txt/**", "c/**/absent", "c/1.txt/*"}) {
    EXPECT_THAT(Match(pattern), IsEmpty()) << pattern;
  }
}

TEST_F(Globs, OtherWildcardsAreTheShells) {
  folder.Write("c/[x]/*.md", "");
  EXPECT_THAT(Match("c/[!1Z[]*"), ElementsAre("c/a", "c/a.txt"));
  EXPECT_THAT(Match("./c//a/*/"), ElementsAre("./c//a/b/"));
  EXPECT_THAT(Match("c/\\[x]/\\*.m?"), ElementsAre("c/[x]/*.md"));
  EXPECT_THAT(Match("c/.*/*"), ElementsAre("c/.git/5.txt"));
  for (const char* name : {"d/1", "d/星", "d/\xe9", "d/12"}) folder.Write(name, "");
  EXPECT_THAT(Match("d/?"), ElementsAre("d/1", "d/星", "d/\xe9"));
  EXPECT_THAT(Glob("~"), ElementsAre(Path(ExpandHome("~/"))));
}

TEST_F(Globs, FollowLinksToEachFolderOnce) {
  folder.Write("elsewhere/7.txt", "");
  for (const auto& [link, target] : {std::pair{"c/a/b/loop", "../.."},
                                     {"c/0-alias", "a/b"},
                                     {"c/self", "self"},
                                     {"c/more", "../elsewhere"},
                                     {"c/more-again", "../elsewhere"}}) {
    std::filesystem::create_symlink(target, folder / link);
  }
  std::vector<std::string> expected = texts;
  expected.emplace_back("c/more/7.txt");
  EXPECT_EQ(Match("c/**/*.txt"), expected);
  EXPECT_THAT(Match("c/**/*/7.txt"), ElementsAre("c/more/7.txt"));
}

TEST_F(Globs, NoWildcardMatchesASidecar) {
  for (const char* name : {"c/a/b/Thumbs.db", "c/a/b/desktop.ini", "c/a/b/._3.txt",
                           "c/a/b/3.txt:Zone.Identifier", "c/__MACOSX/8.txt"}) {
    folder.Write(name, "");
  }
  EXPECT_THAT(Match("c/a/b/*"), ElementsAre("c/a/b/3.txt", "c/a/b/4.md"));
  EXPECT_THAT(Match("c/a/b/.*"), IsEmpty());
  EXPECT_THAT(Match("c/*/*.txt"), ElementsAre("c/a/2.txt"));
  EXPECT_EQ(Match("c/**/*.txt"), texts);
  EXPECT_THAT(Match("c/a/b/desktop.ini"), ElementsAre("c/a/b/desktop.ini"));
}

TEST_F(Globs, RefuseAFolderThatCannotBeRead) {
  using std::filesystem::perms;
  for (const char* name : {".", "c", "c/a"}) permissions(folder / name, perms::all);
  permissions(folder / "c/a/b", perms::none);
  constexpr uid_t kNobody = 65534;
  const int user = setfsuid(kNobody);  // Root reads anything. For other users this does nothing.
  for (const char* pattern : {"c/**/*.txt", "c/*/*/*.txt", "c/a/*/3.txt"}) {
    EXPECT_THAT([&] { Match(pattern); }, IsRejected("c/a/b", "Permission denied")) << pattern;
  }
  EXPECT_THAT(Match("c/*/*.txt"), ElementsAre("c/a/2.txt"));
  setfsuid(user);
  permissions(folder / "c/a/b", perms::all);
}

}  // namespace
}  // namespace starmoe
