// Decoding, framing and augmenting. tests/parity/test_pixels.py holds the first two to Pillow.

#include "data/vision/image.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "data/vision/framing.h"
#include "tests/support/files.h"
#include "tests/support/image_files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;

// Red is four times the column, and green four times the row.
Image Ramps(int64_t width, int64_t height) {
  Image image{width, height};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      for (const int value : {4 * x, 4 * y, 100}) image.rgb.push_back(value);
    }
  }
  return image;
}

Image Cut(const Image& image, const Crop& crop) {
  Image cut{crop.columns.count, crop.rows.count};
  for (int64_t y = 0; y < cut.height; ++y) {
    const uint8_t* row = &image.rgb[((crop.rows.first + y) * image.width + crop.columns.first) * 3];
    cut.rgb.insert(cut.rgb.end(), row, row + cut.width * 3);
  }
  return cut;
}

int LargestDifference(const Image& a, const Image& b) {
  int largest = 0;
  for (size_t i = 0; i < a.rgb.size(); ++i) {
    largest = std::max(largest, std::abs(a.rgb[i] - b.rgb.at(i)));
  }
  return largest;
}

TEST(ReadImage, GoesByContent) {
  const ScratchFolder folder;
  const Image image = NoiseImage(7, 5);
  const Image read = ReadImage(folder.Write("a.JPEG", EncodePng(image)));
  EXPECT_EQ(read.width, 7);
  EXPECT_EQ(read.height, 5);
  EXPECT_EQ(read.rgb, image.rgb);
  EXPECT_EQ(ReadImage(folder.Write("a.png", EncodeJpeg(image))).width, 7);
}

TEST(ReadImage, GivesEveryKindOfJpegAsRgb) {
  const ScratchFolder folder;
  const Image image = Ramps(45, 27);
  for (const JpegKind kind :
       {JpegKind::kColour, JpegKind::kProgressive, JpegKind::kCmyk, JpegKind::kYcck}) {
    const Image read = ReadImage(folder.Write("a", EncodeJpeg(image, kind)));
    EXPECT_LE(LargestDifference(image, read), 8) << static_cast<int>(kind);
  }
  Image grey = image;
  for (auto pixel = grey.rgb.begin(); pixel != grey.rgb.end(); pixel += 3) {
    std::fill_n(pixel, 3, std::lround(0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2]));
  }
  const Image read = ReadImage(folder.Write("a", EncodeJpeg(image, JpegKind::kGrey)));
  EXPECT_LE(LargestDifference(grey, read), 2);
}

TEST(ReadImage, RejectsAFileCutAnywhere) {
  const ScratchFolder folder;
  const Image image = NoiseImage(9, 9);
  for (const std::string& bytes :
       {EncodePng(image), EncodeJpeg(image), EncodeJpeg(image, JpegKind::kProgressive)}) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      const Path file = folder.Write("cut", bytes.substr(0, size));
      ASSERT_THAT([&] { ReadImage(file); }, IsRejected(file.string())) << size;
    }
  }
}

TEST(ReadImage, RejectsLostPixelsButNotStrayBytes) {
  const ScratchFolder folder;
  const Image image = NoiseImage(40, 40);
  const std::string jpeg = EncodeJpeg(image);
  const Path gap = folder.Write("gap", jpeg.substr(0, jpeg.size() / 2) + "\xff\xd9");
  EXPECT_THAT([&] { ReadImage(gap); }, IsRejected("gap is truncated or damaged"));
  std::string png = EncodePng(image);
  png[png.size() / 2] ^= 1;
  EXPECT_THAT([&] { ReadImage(folder.Write("bit", png)); }, IsRejected("bit is truncated"));

  const std::string stray = std::string(jpeg).insert(jpeg.find("\xff\xda"), "stray") + "trailer";
  EXPECT_EQ(ReadImage(folder.Write("a", stray)).rgb, ReadImage(folder.Write("b", jpeg)).rgb);
}

TEST(ReadImage, SaysWhatElseAFileIs) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { ReadImage(folder.Write("a.jpg", "<html>")); }, IsRejected("a.jpg is neither"));
  EXPECT_THAT([&] { ReadImage(folder.Write("a.jpg", "")); }, IsRejected("a.jpg is empty"));
  const Path pointer = folder.Write("b.jpg", "version https://git-lfs.github.com/spec/v1\noid");
  EXPECT_THAT([&] { ReadImage(pointer); }, IsRejected("b.jpg is a Git LFS pointer"));
  EXPECT_THAT([&] { ReadImage(folder / "absent.jpg"); }, IsRejected("absent.jpg"));
}

TEST(ReadImage, RefusesAbsurdDimensions) {
  const ScratchFolder folder;
  std::string jpeg = EncodeJpeg(NoiseImage(8, 8));
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  EXPECT_THAT([&] { ReadImage(folder.Write("a", jpeg)); }, IsRejected("60000 x 60000"));
}

TEST(Frame, WithoutAResizeOnlyFitsWhatIsAnotherSize) {
  const Image fits = NoiseImage(8, 8), wide = NoiseImage(20, 8);
  EXPECT_EQ(Frame(fits, {8, 0, true, Filter::kBicubic}).rgb, fits.rgb);
  EXPECT_EQ(Frame(wide, {8, 0, true, Filter::kBicubic}).rgb,
            Frame(wide, {8, 8, false, Filter::kBicubic}).rgb);
  EXPECT_NE(Frame(fits, {8, 12, true, Filter::kBicubic}).rgb, fits.rgb);
}

TEST(Frame, RoundsHalfAMarginToEven) {
  for (const auto& [length, margin] : {std::pair(9, 0), {10, 1}, {11, 2}, {13, 2}}) {
    const Image wide = NoiseImage(length, 8), tall = NoiseImage(8, length);
    const Framing framing{8, 8, true, Filter::kBicubic};
    EXPECT_EQ(Frame(wide, framing).rgb, Cut(wide, {{margin, 8}, {0, 8}}).rgb) << length;
    EXPECT_EQ(Frame(tall, framing).rgb, Cut(tall, {{0, 8}, {margin, 8}}).rgb) << length;
  }
}

TEST(Frame, WidensItsFilterToShrink) {
  // Halving weighs four pixels as 1, 3, 3, 1; an edge has only three of them.
  Image row{4, 1};
  for (const int value : {0, 70, 140, 0}) row.rgb.insert(row.rgb.end(), 3, value);
  const Image halved = Frame(row, {2, 2, false, Filter::kBilinear});
  EXPECT_THAT(halved.rgb, ElementsAre(50, 50, 50, 70, 70, 70, 50, 50, 50, 70, 70, 70));
}

TEST(Frame, ComputesOnlyTheCentreOfASliver) {
  // Resized whole, it would take 170 GB.
  const Image sliver{1, 900'000, std::vector<uint8_t>(2'700'000, 77)};
  EXPECT_EQ(Frame(sliver, {224, 256, true, Filter::kBicubic}).rgb,
            std::vector<uint8_t>(224 * 224 * 3, 77));
}

TEST(RandomCrop, HasTorchvisionsDistribution) {
  constexpr int kDraws = 20'000;
  double area = 0, log_aspect = 0, centre = 0;
  std::set<int64_t> lefts, bottoms;
  for (int draw = 0; draw < kDraws; ++draw) {
    const auto [columns, rows] = RandomCrop(500, 375, 0.08, Random(0, "crop", draw));
    ASSERT_LE(columns.first + columns.count, 500);
    area += columns.count * rows.count / (500.0 * 375);
    log_aspect += std::log(1.0 * columns.count / rows.count);
    centre += columns.first + columns.count / 2.0;
    lefts.insert(columns.first);
    bottoms.insert(rows.first + rows.count);
  }
  // A box of area a fits if its aspect is at least 4a/3. These are the means over those that do.
  EXPECT_NEAR(area / kDraws, 0.4331, 0.005);
  EXPECT_NEAR(log_aspect / kDraws, 0.0305, 0.004);
  EXPECT_NEAR(centre / kDraws, 250, 2);
  EXPECT_EQ(*lefts.begin(), 0);
  EXPECT_EQ(*bottoms.rbegin(), 375);
}

TEST(RandomCrop, TakesTheCentreWhenNothingFits) {
  const Crop wide = RandomCrop(1000, 9, 0.5, Random(0, "crop"));
  EXPECT_THAT(wide.columns, testing::FieldsAre(494, 12));
  EXPECT_THAT(wide.rows, testing::FieldsAre(0, 9));
  EXPECT_THAT(RandomCrop(9, 1000, 0.5, Random(0, "crop")).rows, testing::FieldsAre(494, 12));
}

TEST(Augment, ResizesItsCropAndSeesNothingAroundIt) {
  const Image image = NoiseImage(50, 40);
  for (int draw = 0; draw < 50; ++draw) {
    const Random random(0, "augment", draw);
    const Image crop = Cut(image, RandomCrop(50, 40, 0.08, random));
    EXPECT_EQ(Augment(image, {16, 20, true, Filter::kBicubic}, {.flip = false}, random).rgb,
              Frame(crop, {16, 0, false, Filter::kBicubic}).rgb);
  }
}

TEST(Augment, MirrorsHalfOfTheImages) {
  const Image image = NoiseImage(12, 9);
  const Framing framing{5, 6, true, Filter::kBilinear};
  const Image plain = Frame(image, framing);
  Image mirrored = plain;
  for (int i = 0; i < 75; ++i) mirrored.rgb[i] = plain.rgb[i + 12 - i % 15 / 3 * 6];
  int flips = 0;
  for (int draw = 0; draw < 1000; ++draw) {
    const Image result = Augment(image, framing, {.least_area = 1}, Random(0, "augment", draw));
    ASSERT_THAT(result.rgb, testing::AnyOf(plain.rgb, mirrored.rgb));
    flips += result.rgb == mirrored.rgb ? 1 : 0;
  }
  EXPECT_NEAR(flips, 500, 50);
}

}  // namespace
}  // namespace starmoe
