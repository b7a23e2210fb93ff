#include <absl/strings/str_split.h>
#include <gtest/gtest.h>

#include "tests/support/classifiers.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

size_t Count(const std::string& page, const char* part) {
  return std::vector<std::string>(absl::StrSplit(page, part)).size() - 1;
}

// The markup of the figure or table with this title.
std::string FigureOf(const std::string& page, const std::string& title) {
  const size_t start = page.find("<h3>" + title + "</h3>");
  return start == std::string::npos ? ""
                                    : page.substr(start, page.find("</figure>", start) - start);
}

class Reports : public testing::Test {
 protected:
  std::string Report(Arguments folders) const {
    folders.insert(folders.begin(), {"report", "--out", "pages/page.html"});
    EXPECT_THAT(work.Run(folders), Exits(0));
    return ReadFile(work / "pages/page.html");
  }

  Workspace work;
};

TEST_F(Reports, ARunEndsByWritingAPageThatNeedsNothingElse) {
  ASSERT_THAT(work.Train({"callbacks=[{type: probes, every: 5}]", "optimizer.lr=1e-4",
                          "data.valid=train.txt"}),
              Exits(0));
  const std::string page = ReadFile(work / "run/report.html");
  EXPECT_EQ(page, Report({"run"}));
  for (const char* title :
       {"Training loss", "Expert load", "Captured variance", "ESSI against its null",
        "The prefix-controlled factorial", "Gain by position", "D during training"}) {
    EXPECT_THAT(FigureOf(page, title),
                AllOf(HasSubstr("<svg xmlns"), HasSubstr("Save SVG"), HasSubstr(".</figcaption>")))
        << title;
  }
  EXPECT_THAT(page, AllOf(HasSubstr(fmt::format("<td>{:.4f}</td>",
                                                work.Metrics().back()["valid_loss"].get<double>())),
                          HasSubstr("expert_width: 24"), Not(HasSubstr("src=")),
                          Not(testing::ContainsRegex("[\" ,]-?(nan|inf)[\" ,]"))));
  EXPECT_EQ(Count(page, "http"), Count(page, "xmlns=\"http://www.w3.org/2000/svg\""));
  EXPECT_EQ(Count(page, "href="), Count(page, "href=\"#"));
}

TEST_F(Reports, CurvesAreDrawnToScale) {
  work.Write("made/recipe.yaml", "seed: 0\n");
  work.Write("made/metrics.jsonl",
             "{\"step\": 1, \"loss\": 4}\n{\"step\": 2, \"loss\": 3}\n{\"step\": 4, \"loss\": "
             "0}\n{\"step\": 5, \"lo");
  // The frame spans x from 60 to 440 for steps 0 to 4, and y from 228 to 8 for -0.2 to 4.2.
  EXPECT_THAT(FigureOf(Report({"made"}), "Training loss"),
              HasSubstr("points=\"155.0,18.0 250.0,68.0 440.0,218.0 \""));
}

TEST_F(Reports, RunsOverlayAndSeedsMakeABand) {
  for (const Arguments& run : {Arguments{"out=a/run"},
                               {"out=b/run", "seed=1"},
                               {"out=c", "model.moe.router.type=linear"}}) {
    ASSERT_THAT(work.Train(run), Exits(0));
  }
  const std::string page = Report({"a/run", "b/run/", "c"}), loss = FigureOf(page, "Training loss");
  EXPECT_THAT(loss, AllOf(HasSubstr(">a/run, b/run</text>"), HasSubstr(">c</text>")));
  EXPECT_EQ(Count(loss, "<polygon"), 1);
  EXPECT_THAT(page, HasSubstr("model.moe.router.type: star → linear"));
}

TEST_F(Reports, NamesAndPathsStayText) {
  const std::string name = "<img src=x onerror='a'>&\"\x01\xff";
  ASSERT_THAT(work.Train({"out=plain", "train.steps=2",
                          "callbacks=[{type: sample, prompt: '</pre><script>b'}]"}),
              Exits(0));
  ASSERT_THAT(work.Train({"train.steps=3"}), Exits(0));
  fs::rename(work / "plain", work / name);
  EXPECT_THAT(Report({name, "run"}),
              AllOf(Not(HasSubstr("<img")), Not(HasSubstr("<script>b")), Not(HasSubstr("\xff")),
                    HasSubstr("&#60;img src=x onerror=&#39;a&#39;&#62;&#38;&#34;\uFFFD\uFFFD")));
}

TEST_F(Reports, ClassifiersHaveTheirTables) {
  AddClassifiers(work);
  WritePhotos(work, "corrupted/fog/3", 4, 4);
  ASSERT_THAT(
      work.Run({"train", "vit.yaml", "out=vit", "callbacks=[{type: imagenet_c, data: corrupted}]"}),
      Exits(0));
  const std::string page = ReadFile(work / "vit/report.html");
  const auto percent = [&](const char* name) {
    return fmt::format("<td>{:.1f}</td>", 100 * work.Metrics("vit").back().at(name).get<double>());
  };
  EXPECT_THAT(FigureOf(page, "Held-out scores"), HasSubstr(percent("valid_acc")));
  EXPECT_THAT(FigureOf(page, "ImageNet-C"),
              HasSubstr("<td>fog/3</td>" + percent("imagenet_c/fog/3") +
                        percent("imagenet_c_adapted/fog/3")));

  work.Write("mrpc/recipe.yaml", "data: {task: mrpc}\n");
  work.Write("mrpc/metrics.jsonl",
             "{\"step\": 1, \"valid_score\": 0.9, \"valid_f1\": 0.8, \"best_step\": 1}\n"
             "{\"step\": 2, \"valid_score\": 0.5, \"valid_f1\": 0.4, \"best_step\": 1}\n");
  EXPECT_THAT(FigureOf(Report({"mrpc"}), "GLUE"),
              HasSubstr("<td>mrpc</td><td>90.0</td><td>80.0</td></tr>"));
}

TEST_F(Reports, OtherFilesAreKeptAndOtherFoldersRefused) {
  ASSERT_THAT(work.Train({"train.steps=1"}), Exits(0));
  const std::string text = ReadFile(work / "valid.txt");
  EXPECT_THAT(work.Run({"report", "run", "--out", "valid.txt"}), Exits(2, "not a report"));
  EXPECT_EQ(ReadFile(work / "valid.txt"), text);
  EXPECT_THAT(work.Run({"report", "run", "--out", "run/report.html"}), Exits(0));
  EXPECT_THAT(work.Run({"report", "run/checkpoints", "--out", "a.html"}),
              Exits(2, "no run, study or probe"));
  EXPECT_THAT(work.Run({"report", "nowhere", "--out", "a.html"}), Exits(2, "nowhere"));
  work.Write("run/report.html", "mine");
  EXPECT_THAT(work.Train({"train.steps=2"}), Exits(0, "no report was written"));
  EXPECT_EQ(ReadFile(work / "run/report.html"), "mine");
  work.Write("broken/study.json", "{");
  EXPECT_THAT(work.Run({"report", "broken", "--out", "a.html"}), Exits(2, "broken/study.json"));
  work.Write(
      "odd/probes.json",
      R"({"layers": [3, {"layer": null, "essi": "x", "factorial": [[]], "unmeasured": 1}]})");
  EXPECT_THAT(work.Run({"report", "odd", "--out", "a.html"}), Exits(0));
}

}  // namespace
}  // namespace starmoe
