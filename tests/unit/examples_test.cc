// Tests which output a label maps to, and which examples a subset keeps.

#include <gmock/gmock.h>

#include <algorithm>

#include "recipes/tasks/image_classification/images.h"
#include "recipes/tasks/text_classification/text_classification.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(MatchLabels, GoesByNameButNeverByHalves) {
  EXPECT_THAT(MatchLabels({"b", "A"}, {"a", "c", "B"}), ElementsAre(2, 0));
  EXPECT_THAT(MatchLabels({"A"}, {"a", "A"}), ElementsAre(1));
  EXPECT_THAT(MatchLabels({"02", "10"}, {"0", "1", "10", "2"}), ElementsAre(3, 2));
  EXPECT_THAT(MatchLabels({"yes", "maybe"}, {"no", "yes"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"A", "a"}, {"a", "b"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"crane"}, {"crane", "tench", "crane"}), IsEmpty());
}

TEST(MatchLabels, TakesNumbersAsThoseOfOutputsUnlessOutputsAreNamedByNumbers) {
  EXPECT_THAT(MatchLabels({"2", "00"}, {"x", "y", "z"}), ElementsAre(2, 0));
  EXPECT_THAT(MatchLabels({"1", "2", "3"}, {"x", "y", "z"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"0", "1"}, {"10", "20"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"0", "1"}, {"1", "2"}), IsEmpty());
}

TEST(MatchLabels, GoesInOrderOnlyForOutputsWithoutNamesAndForImagenet) {
  EXPECT_THAT(MatchLabels({"no", "yes"}, {"LABEL_0", "LABEL_1"}), ElementsAre(0, 1));
  EXPECT_THAT(MatchLabels({"10", "9"}, {"LABEL_0", "LABEL_1"}), ElementsAre(1, 0));
  EXPECT_THAT(MatchLabels({"no", "yes"}, {"LABEL_0", "LABEL_1", "LABEL_2"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"cat", "dog"}, {"Hund", "Katze"}), IsEmpty());
  EXPECT_THAT(MatchLabels({"n00000001", "n00000002"}, {"tench", "goldfish"}), IsEmpty());
  std::vector<std::string> synsets, names;
  for (int i = 0; i < 1000; ++i) {
    synsets.push_back(fmt::format("n{:08}", i));
    names.push_back(fmt::format("thing {}", i));
  }
  EXPECT_EQ(MatchLabels(synsets, names).at(999), 999);
}

TEST(ThinOut, KeepsEachLabelsShareOfASortedOrPeriodicTable) {
  for (const int run_length : {1, 100}) {
    LabelledTexts texts;
    for (int i = 0; i < 400; ++i) {
      texts.examples.push_back(
          {.target = i / run_length % 4 == 0 ? 1. : 0., .id = std::to_string(i)});
    }
    const std::vector<int64_t> places = ThinOut(texts, 20);
    ASSERT_EQ(texts.examples.size(), 20);
    EXPECT_EQ(std::ranges::count(texts.examples, 1, &LabelledText::target), 5);
    EXPECT_TRUE(std::ranges::is_sorted(places));
    EXPECT_GT(places.back(), 300);
    for (int i = 0; i < 20; ++i) EXPECT_EQ(texts.examples[i].id, std::to_string(places.at(i)));
    texts.has_targets = false;
    EXPECT_THAT(ThinOut(texts, 3), ElementsAre(0, 1, 2));
  }
}

TEST(ThinOut, DoesNotTakeTheSameKindOfImageFromEachClass) {
  ImageSet set;
  for (int32_t label = 0; label < 100; ++label) {
    for (const char* kind : {"drawing", "photo"}) set.images.push_back({kind, label});
  }
  ThinOut(set, 100);
  for (int32_t label = 0; label < 100; ++label) EXPECT_EQ(set.images.at(label).label, label);
  EXPECT_NEAR(std::ranges::count(set.images, "photo", &ImageSet::Entry::file), 50, 15);
}

}  // namespace
}  // namespace starmoe
