// The right examples get the right labels, in training and in evaluation.

#include <gtest/gtest.h>

#include <sstream>

#include "recipes/recipe/recipe.h"
#include "recipes/run/run_folder.h"
#include "tests/support/classifiers.h"
#include "tests/support/image_files.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;

class LabelledData : public testing::Test {
 protected:
  LabelledData() { AddClassifiers(work); }

  Outcome Step(const char* recipe, Arguments more = {}) const {
    more.insert(more.begin(), {"train", recipe, "train.steps=1"});
    return work.Run(more);
  }

  // Twelve folders, from PREFIX0 on, of one image each.
  void WriteNumbered(const std::string& prefix) const {
    for (int i = 0; i < 12; ++i) {
      work.Write(fmt::format("{}{}/a.png", prefix, i), EncodePng(NoiseImage(8, 8, i)));
    }
  }

  // One field of each example that `eval` scores with the run's model.
  std::vector<int> Scored(const char* field, const char* task, Arguments more) const {
    more.insert(more.begin(), {"eval", "run", "--examples", "each", "--task", task, "--data"});
    fs::remove(work / "each");
    EXPECT_THAT(work.Run(more), Exits(0));
    std::vector<int> values;
    std::istringstream lines(ReadFile(work / "each"));
    for (std::string line; std::getline(lines, line);) {
      values.push_back(nlohmann::json::parse(line).at(field));
    }
    return values;
  }

  Workspace work;
};

TEST_F(LabelledData, ANumberedFolderMeetsTheOutputOfItsNumber) {
  const std::vector<int> in_byte_order = {0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9};
  WriteNumbered("numbers/");
  WriteNumbered("kinds/kind");
  ASSERT_THAT(Step("vit.yaml", {"data={train: [numbers], valid: []}"}), Exits(0));
  EXPECT_EQ(Scored("gold", "imagenet", {"numbers"}), in_byte_order);
  work.Write("names.txt", "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\nl\n");
  EXPECT_EQ(Scored("gold", "imagenet", {"numbers", "--classes", "names.txt"}), in_byte_order);
  EXPECT_THAT(work.Run({"eval", "run", "--task", "imagenet", "--data", "kinds"}),
              Exits(2, "--classes"));
  EXPECT_THAT(Step("vit.yaml", {"out=b", "data={train: [numbers], valid: [], classes: names.txt}"}),
              Exits(2, "data.classes", "must name each"));
}

TEST_F(LabelledData, ARunKeepsTheOrderOfOutputsThatItBeganWith) {
  WriteNumbered("numbers/");
  const std::string data = "data={train: [numbers], valid: []}";
  ASSERT_THAT(Step("vit.yaml", {data, "model.labels=[0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9]"}),
              Exits(0));
  ASSERT_THAT(Step("vit.yaml", {data, "train.steps=2"}), Exits(0, "resuming"));
  EXPECT_EQ(Scored("gold", "imagenet", {"numbers"}).at(2), 2);
}

TEST_F(LabelledData, ATableMayNumberTheOutputsAndASubsetHasEveryLabel) {
  work.Write("sorted.csv", "review,verdict\nso,good\nso,good\nso,poor\nso,poor\n");
  ASSERT_THAT(Step("bert.yaml", {"data={valid: [sorted.csv], valid_samples: 2}"}), Exits(0));
  EXPECT_EQ(work.Metrics().back()["valid_acc"], 0.5);
  work.Write("numbers.csv", "review,verdict\nso,1\nso,1\nso,0\nso,0\n");
  EXPECT_EQ(Scored("gold", "table", {"numbers.csv", "--limit", "2"}), (std::vector{1, 0}));
  EXPECT_GE(Scored("example", "table", {"numbers.csv", "--limit", "2"}).at(1), 2);
}

TEST_F(LabelledData, AHeadWithoutNamesMustBeToldTheOrderOfMnlisLabels) {
  work.Write("three.csv", "review,verdict\nso,0\nso,1\nso,2\n");
  ASSERT_THAT(Step("bert.yaml", {"data={train: [three.csv], valid: []}"}), Exits(0));
  work.Write("dev.tsv", "sentence1\tsentence2\tgold_label\nso\tso\tentailment\n");
  EXPECT_THAT(work.Run({"eval", "run", "--task", "mnli", "--data", "dev.tsv"}),
              Exits(2, "--classes"));
  work.Write("order.txt", "contradiction\nentailment\nneutral\n");
  EXPECT_EQ(Scored("gold", "mnli", {"dev.tsv", "--classes", "order.txt"}), std::vector{1});
}

TEST_F(LabelledData, HeldOutFilesNeverEnterTraining) {
  fs::create_symlink("held_out.csv", work / "link.csv");
  EXPECT_THAT(Step("bert.yaml", {"data.train=[link.csv]"}), Exits(2, "leaves nothing"));
  EXPECT_THAT(Step("bert.yaml", {"data.train=[texts.csv, link.csv]"}),
              Exits(0, "out of training (link.csv)", "data: 48 examples"));

  EXPECT_THAT(Step("vit.yaml", {"out=b", "data.valid=./photos/train"}), Exits(2, "leaves nothing"));
  fs::rename(work / "photos/val", work / "photos/train/val");
  EXPECT_THAT(Step("vit.yaml", {"out=b", "data.valid=photos/train/val", "data.valid_samples=3"}),
              Exits(0, "21 held-out files", "data: 36 examples"));
  EXPECT_EQ(ToString(*ReadSavedRecipe(work / "b").Find("model.labels")), "[blue, green, red]");
}

TEST_F(LabelledData, ARunThatHasSeenFilesCannotHoldThemOutLater) {
  ASSERT_THAT(Step("bert.yaml", {"data={train: [texts.csv, held_out.csv], valid: []}"}), Exits(0));
  EXPECT_THAT(Step("bert.yaml", {"data.train=[texts.csv, held_out.csv]", "train.steps=2"}),
              Exits(2));
}

TEST_F(LabelledData, BrokenHeldOutImagesAndImagesWithoutAClassAreRefusedAtTheStart) {
  work.Write("photos/val/red/torn.png", "\x89PNG\r\n");
  EXPECT_THAT(Step("vit.yaml"), Exits(2, "torn.png"));
  EXPECT_FALSE(fs::exists(work / "run"));
  fs::rename(work / "photos/val/red/torn.png", work / "photos/val/loose.png");
  EXPECT_THAT(Step("vit.yaml"), Exits(2, "outside its class folders", "loose.png"));
}

TEST_F(LabelledData, TheContentHashFollowsTextsAndLabelsButNotFiles) {
  const auto hash = [&](const char* name, const std::string& rows) {
    const Recipe recipe = LoadRecipe(
        work / "bert.yaml", {"data.valid=", "data.tokenizer=" + (work / "words").string(),
                             "data.train=" + work.Write(name, "review,verdict\n" + rows).string()});
    return recipe.data->Open(recipe.Context(), recipe.data->GivenTokenizer(nullptr))
        .inputs.at(kTrainInput)
        .fingerprint;
  };
  const uint64_t first = hash("a.csv", "odd,x\nso,y\n");
  EXPECT_EQ(hash("b.csv", "odd,x\r\nso,y"), first);
  EXPECT_NE(hash("a.csv", "rare,x\nso,y\n"), first);  // Both words are the unknown token.
  EXPECT_NE(hash("a.csv", "odd,x\nso,z\n"), first);
}

}  // namespace
}  // namespace starmoe
