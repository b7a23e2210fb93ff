// Class folders, class lists, batches, and ImageNet-C's layout.

#include <gmock/gmock.h>

#include "data/vision/image_content.h"
#include "data/vision/image_loader.h"
#include "data/vision/image_set.h"
#include "data/vision/imagenet_c.h"
#include "tests/support/files.h"
#include "tests/support/image_files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

void Touch(const ScratchFolder& folder, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) folder.Write(name, "");
}

// Images a/0.png to a/9.png.
ImageSet TenImages(const ScratchFolder& folder) {
  for (int i = 0; i < 10; ++i) {
    folder.Write(fmt::format("a/{}.png", i), EncodePng(NoiseImage(20 + i, 24, i)));
  }
  return ListImages(folder.path());
}

std::vector<ImageDraw> InOrder(int64_t count) {
  std::vector<ImageDraw> draws(count);
  for (int64_t i = 0; i < count; ++i) draws[i] = {i % 10, i};
  return draws;
}

TEST(ListImages, SortsClassesAndSkipsWhatIsNoImage) {
  const ScratchFolder folder;
  Touch(folder,
        {"dog/z.JPEG", "dog/more/b.png", "dog/a", "cat/1.jpg", "Zebra/1.webp", "cat/Thumbs.db",
         "cat/boxes.TXT", "cat/._1.jpg", "cat/.cache/1.jpg", ".git/1.jpg", "__MACOSX/cat/1.jpg",
         "README", "labels.csv", "cat/1.jpg:Zone.Identifier", "cat/@eaDir/1.jpg", "lost+found/1"});
  const ImageSet set = ListImages(folder.path());
  EXPECT_THAT(set.classes, ElementsAre("Zebra", "cat", "dog"));
  EXPECT_THAT(set.images, ElementsAre(FieldsAre("Zebra/1.webp", 0), FieldsAre("cat/1.jpg", 1),
                                      FieldsAre("dog/a", 2), FieldsAre("dog/more/b.png", 2),
                                      FieldsAre("dog/z.JPEG", 2)));
}

TEST(ListImages, FollowsLinksButNotInCircles) {
  const ScratchFolder folder;
  Touch(folder, {"store/1.jpg", "set/a/1.jpg"});
  std::filesystem::create_symlink("../store", folder / "set/b");
  std::filesystem::create_symlink("gone.jpg", folder / "set/a/2.jpg");
  EXPECT_THAT(
      ListImages(folder / "set").images,
      ElementsAre(FieldsAre("a/1.jpg", 0), FieldsAre("a/2.jpg", 0), FieldsAre("b/1.jpg", 1)));
  std::filesystem::create_symlink("..", folder / "set/a/up");
  EXPECT_THAT([&] { ListImages(folder / "set"); }, IsRejected("circle"));
}

TEST(ListImages, NamesEmptyClassesAndWhatItLeavesOut) {
  const ScratchFolder folder;
  Touch(folder, {"a/notes.txt", "b/1.jpg", "b/.2.jpg", "b/Thumbs.db", "loose.jpg"});
  testing::internal::CaptureStderr();
  const ImageSet set = ListImages(folder.path());
  EXPECT_THAT(set.images, ElementsAre(FieldsAre("b/1.jpg", 1)));
  EXPECT_THAT(set.unlabelled, ElementsAre("loose.jpg"));
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::AllOf(HasSubstr("1 of its 2 classes, such as a"), HasSubstr("leaving out 2 names")));
}

TEST(ListImages, ExplainsOtherLayouts) {
  const ScratchFolder folder;
  Touch(folder, {"flat/1.jpg", "empty/a/.keep", "whole/Training/a/1.jpg", "whole/val/a/1.jpg",
                 "whole/notes/a.txt"});
  EXPECT_THAT([&] { ListImages(folder / "flat"); }, IsRejected("1.jpg", "no class folders"));
  EXPECT_THAT([&] { ListImages(folder / "empty"); }, IsRejected("empty has no images"));
  EXPECT_THAT([&] { ListImages(folder / "whole"); }, IsRejected("splits", "whole/val"));
  EXPECT_THAT([&] { ListImages(folder / "absent"); }, IsRejected("absent", "No such file"));
  EXPECT_THAT([&] { ListImages(folder / "flat/1.jpg"); }, IsRejected("Not a directory"));
}

TEST(ContentHash, FollowsTheImagesAndNotTheFolder) {
  const ScratchFolder folder;
  const auto hash = [&](const std::string& set, const char* name, const char* bytes) {
    folder.Write(set + "/a/1", "one");
    folder.Write(set + name, bytes);
    return ContentHash(ListImages(folder / set));
  };
  const uint64_t first = hash("first", "/b/2", "two");
  EXPECT_EQ(hash("copy", "/b/2", "two"), first);
  EXPECT_NE(hash("edited", "/b/2", "twO"), first);
  EXPECT_NE(hash("relabelled", "/a/2", "two"), first);
}

TEST(WithoutFilesOf, SeesThroughLinksAndDropsAClassThatItEmpties) {
  const ScratchFolder folder;
  Touch(folder, {"all/a/1", "all/a/2", "all/a/3", "all/held/a/4", "all/z/5"});
  std::filesystem::create_symlink("../../a/1", folder / "all/held/a/soft");
  std::filesystem::create_hard_link(folder / "all/a/2", folder / "all/held/a/hard");
  const ImageSet rest = WithoutFilesOf(ListImages(folder / "all"), ListImages(folder / "all/held"));
  EXPECT_THAT(rest.classes, ElementsAre("a", "z"));
  EXPECT_THAT(rest.images, ElementsAre(FieldsAre("a/3", 0), FieldsAre("z/5", 1)));
}

TEST(DropBrokenImages, NamesEachAndKeepsTheOrder) {
  const ScratchFolder folder;
  const std::string png = EncodePng(NoiseImage(4, 4));
  folder.Write("a/1", png.substr(0, 50));
  folder.Write("a/2", png);
  folder.Write("b/3", "<html>");
  folder.Write("b/4", png);
  ImageSet set = ListImages(folder.path());
  testing::internal::CaptureStderr();
  EXPECT_EQ(DropBrokenImages(set), 2);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::ContainsRegex("a/1 is truncated.*\n.*b/3 is neither"));
  EXPECT_THAT(set.images, ElementsAre(FieldsAre("a/2", 0), FieldsAre("b/4", 1)));
  Touch(folder, {"a/2", "b/4"});
  EXPECT_THAT([&] { DropBrokenImages(set); }, IsRejected("none of the images"));
}

TEST(DropBrokenImages, KeepsRealPhotos) {
  const std::optional<Path> images = RealData("images");
  if (!images) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  ImageSet set = ListImages(*images / "imagenette/val");
  EXPECT_EQ(DropBrokenImages(set), 0);
  EXPECT_EQ(set.images.size(), 250);
  EXPECT_THAT(set.classes, testing::IsSubsetOf(ReadClassList(*images / "synsets.txt")));
}

TEST(ReadClassList, TakesSynsetsAndWholeNames) {
  const ScratchFolder folder;
  const Path file = folder.Write("classes",
                                 "\xef\xbb\xbfn01440764 tench, Tinca tinca\r\n\r\n golden "
                                 "retriever \nn01443537\tgoldfish\nnewspaper stand");
  EXPECT_THAT(ReadClassList(file),
              ElementsAre("n01440764", "golden retriever", "n01443537", "newspaper stand"));
}

TEST(ReadClassList, RejectsDuplicatesAndNothing) {
  const ScratchFolder folder;
  const Path twice = folder.Write("twice", "a\nn01440764 tench\n\nn01440764 fish\n");
  EXPECT_THAT([&] { ReadClassList(twice); }, IsRejected("twice:4", "n01440764", "line 2"));
  EXPECT_THAT([&] { ReadClassList(folder.Write("blank", " \n")); }, IsRejected("no classes"));
}

TEST(LoadPixels, PacksRedLowest) {
  const ScratchFolder folder;
  folder.Write("a/0", EncodePng({2, 2, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 255}}));
  folder.Write("a/1", EncodePng({1, 1, {255, 0, 0}}));
  const std::vector<ImageDraw> draws = {{1, 0}, {0, 1}};
  EXPECT_THAT(LoadPixels(ListImages(folder.path()), draws, {{2, 0, true, Filter::kBilinear}}),
              ElementsAre(255, 255, 255, 255, 0x030201, 0x060504, 0x090807, 0xff0b0a));
}

TEST(LoadPixels, DependsOnTheSeedAndPositionAlone) {
  const ScratchFolder folder;
  const ImageSet set = TenImages(folder);
  const std::vector<ImageDraw> draws = InOrder(40);
  ImageOptions options{{8, 10, true, Filter::kBicubic}, Augmentation{}};
  const std::vector<int32_t> all = LoadPixels(set, draws, options);
  for (const int64_t workers : {2, 7, 100}) {
    options.workers = workers;
    EXPECT_EQ(LoadPixels(set, draws, options), all);
  }
  const std::vector<int32_t> last(all.end() - 64, all.end());
  EXPECT_EQ(LoadPixels(set, std::vector<ImageDraw>{{9, 39}}, options), last);
  EXPECT_NE(LoadPixels(set, std::vector<ImageDraw>{{9, 29}}, options), last);
  options.seed = 1;
  EXPECT_NE(LoadPixels(set, std::vector<ImageDraw>{{9, 39}}, options), last);
}

TEST(LoadPixels, RejectsTheFirstBrokenImageThoughALaterOneFailsSooner) {
  const ScratchFolder folder;
  const ImageSet set = TenImages(folder);
  const std::string large = EncodePng(NoiseImage(600, 600));
  folder.Write("a/3.png", large.substr(0, large.size() - 100));
  Touch(folder, {"a/4.png"});
  for (const int64_t workers : {1, 4}) {
    const ImageOptions options{.framing = {8, 0, true, Filter::kBilinear}, .workers = workers};
    EXPECT_THAT([&] { LoadPixels(set, InOrder(10), options); }, IsRejected("3.png"));
  }
}

TEST(FindCorruptedSets, OrdersThemAsTheBenchmarkDoes) {
  const ScratchFolder root;
  Touch(root, {"fog/5/a/1", "fog/1/a/1", "fog/6/a/1", "noise/shot_noise/3/a/1", "blur.tar",
               "extra/spatter/2/a/1", "rain/4/a/1", "too/far/down/1/a/1"});
  EXPECT_THAT(FindCorruptedSets(root.path()),
              ElementsAre(FieldsAre("shot_noise", 3, root / "noise/shot_noise/3"),
                          FieldsAre("fog", 1, root / "fog/1"), FieldsAre("fog", 5, root / "fog/5"),
                          FieldsAre("rain", 4, root / "rain/4"),
                          FieldsAre("spatter", 2, root / "extra/spatter/2")));
  EXPECT_THAT([&] { FindCorruptedSets(root / "fog/5"); }, IsRejected("CORRUPTION/SEVERITY/CLASS"));
  Touch(root, {"weather/fog/5/a/1"});
  EXPECT_THAT([&] { FindCorruptedSets(root.path()); }, IsRejected("weather/fog/5", "keep one"));
}

TEST(MeanCorruptionError, IsRelativeToAlexNetAndNeedsEverySet) {
  // AlexNet's errors are given to three places.
  const std::vector<std::pair<std::string, double>> alexnet = {
      {"brightness", 0.565},        {"contrast", 0.853},    {"defocus_blur", 0.820},
      {"elastic_transform", 0.646}, {"fog", 0.819},         {"frost", 0.827},
      {"gaussian_noise", 0.886},    {"glass_blur", 0.826},  {"impulse_noise", 0.923},
      {"jpeg_compression", 0.607},  {"motion_blur", 0.786}, {"pixelate", 0.718},
      {"shot_noise", 0.894},        {"snow", 0.867},        {"zoom_blur", 0.798}};
  std::vector<CorruptedSet> sets = {{"spatter", 1}};
  std::vector<double> errors = {1};
  EXPECT_FALSE(IsBenchmarkCorruption("spatter"));
  for (const auto& [corruption, error] : alexnet) {
    EXPECT_TRUE(IsBenchmarkCorruption(corruption));
    for (int64_t severity = 1; severity <= 5; ++severity) {
      EXPECT_EQ(MeanCorruptionError(sets, errors), std::nullopt);
      sets.push_back({corruption, severity});
      errors.push_back(corruption == "brightness" ? 0 : error * severity / 6);
    }
  }
  EXPECT_THAT(MeanCorruptionError(sets, errors),
              testing::Optional(testing::DoubleNear(0.5 * 14 / 15, 1e-4)));
}

}  // namespace
}  // namespace starmoe
