#include "data/glue/glue.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

const GlueTask& Named(std::string_view name) { return *FindGlueTask(name); }

class Glue : public testing::Test {
 protected:
  LabelledTexts Read(const char* task, Split split) const {
    return ReadGlue(Named(task), folder.path(), split);
  }

  // A hub file whose one premise is its own name.
  void WriteInference(const std::string& name) const {
    folder.Write(name, R"({"hypothesis": "h", "label": 2, "premise": ")" + name + "\"}");
  }

  ScratchFolder folder;
};

TEST_F(Glue, TasksGoByTheirUsualNames) {
  EXPECT_EQ(Named("STS-B").name, "stsb");
  EXPECT_EQ(Named("MNLI-mm").name, "mnli_mismatched");
  EXPECT_EQ(Named("mnli-mismatched").name, "mnli_mismatched");
  EXPECT_EQ(FindGlueTask("sst"), nullptr);
}

TEST_F(Glue, ReadsTheOriginalLabelledFiles) {
  const std::vector<std::tuple<const char*, const char*, const char*, double>> cases = {
      {"mrpc", "MRPC", "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\r\n1\t5\t6\t\"a\tb\r\n",
       1},
      {"stsb", "STS-B", "index\tgenre\tsentence1\tsentence2\tscore\n0\tg\t\"a\tb\t3.800", 3.8},
      {"qqp", "QQP", "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t5\t6\t\"a\tb\t1\n", 1},
      {"mnli", "MNLI",
       "index\tsentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label\n0\t(a)"
       "\t\"a\tb\tneutral\tcontradiction\n",
       2},
      {"qnli", "QNLI", "index\tquestion\tsentence\tlabel\n0\t\"a\tb\tnot_entailment\n\n", 1},
      {"rte", "RTE", "index\tsentence1\tsentence2\tlabel\n0\t\"a\tb\tentailment\n", 0},
      {"wnli", "WNLI", "index\tsentence1\tsentence2\tlabel\n0\t\"a\tb\t1\n", 1}};
  for (const auto& [task, name, content, target] : cases) {
    folder.Write(name + std::string("/train.tsv"), content);
    EXPECT_THAT(Read(task, Split::kTrain).examples, ElementsAre(FieldsAre("\"a", "b", target, "0")))
        << task;
  }
  folder.Write("CoLA/dev.tsv", "gj04\t0\t*\tThey a.\ngj04\t1\t\tb");
  EXPECT_THAT(Read("cola", Split::kDev).examples,
              ElementsAre(FieldsAre("They a.", std::nullopt, 0, "0"),
                          FieldsAre("b", std::nullopt, 1, "1")));
}

TEST_F(Glue, AFileThatASpreadsheetSavedAgainReadsAsTheOriginal) {
  for (const char* content :
       {"sentence\tlabel\nsay \"a\"\t1\nb\t0\n", "sentence\tlabel\n\"say \"\"a\"\"\"\t1\nb\t0\n",
        "\"sentence\"\t\"label\"\n\"say \"\"a\"\"\"\t\"1\"\n\"b\"\t\"0\"\n",
        "My copy\n\nsentence\tlabel\nsay \"a\"\t1\nb\t0\n",
        "sentence;label\n\"say \"\"a\"\"\";1\nb;0\n", "sentence\tlabel\rsay \"a\"\t1\rb\t0\r"}) {
    folder.Write("SST-2/dev.tsv", content);
    EXPECT_THAT(Read("sst2", Split::kDev).examples,
                ElementsAre(FieldsAre("say \"a\"", std::nullopt, 1, "0"),
                            FieldsAre("b", std::nullopt, 0, "1")))
        << content;
  }
  folder.Write("SST-2/dev.tsv", "sentence\tlabel\n\"a whole quotation\"\t1\n");
  EXPECT_EQ(Read("sst2", Split::kDev).examples[0].text, "\"a whole quotation\"");
  folder.Write("QQP/dev.tsv", "question1\tquestion2\tis_duplicate\n\"a \"\"b\"\"\"\tc\t1\n");
  EXPECT_EQ(Read("qqp", Split::kDev).examples[0].text, "\"a \"\"b\"\"\"");
}

TEST_F(Glue, TestFilesGiveSubmissions) {
  const std::vector<std::tuple<const char*, const char*, const char*, const char*>> cases = {
      {"cola", "CoLA/test.tsv", "index\tsentence\n7\ta\n", "1"},
      {"sst2", "SST-2/test.tsv", "index\tsentence\n7\ta\n", "1"},
      {"mrpc", "MRPC/test.tsv", "index\t#1 ID\t#2 ID\t#1 String\t#2 String\n7\t5\t6\ta\tb\n", "1"},
      {"qqp", "QQP/test.tsv", "id\tquestion1\tquestion2\n7\ta\tb\n", "1"},
      {"wnli", "WNLI/test.tsv", "index\tsentence1\tsentence2\n7\ta\tb\n", "1"},
      {"mnli_mismatched", "MNLI/test_mismatched.tsv", "index\tsentence1\tsentence2\n7\ta\tb\n",
       "neutral"},
      {"ax", "diagnostic/diagnostic.tsv", "index\tsentence1\tsentence2\n7\ta\tb\n", "neutral"},
      {"rte", "rte/test.jsonl", R"({"sentence1": "a", "sentence2": "b", "label": -1, "idx": 7})",
       "not_entailment"},
      {"stsb", "stsb/data/test.jsonl",
       R"({"sentence1": "a", "sentence2": "b", "label": -1.0, "idx": 7})", "1.000"}};
  for (const auto& [task, name, content, written] : cases) {
    folder.Write(name, content);
    const LabelledTexts texts = Read(task, Split::kTest);
    EXPECT_FALSE(texts.has_targets) << task;
    EXPECT_THAT(texts.examples, ElementsAre(FieldsAre("a", testing::_, 0, "7"))) << task;
    EXPECT_EQ(GlueSubmission(Named(task), texts, std::vector{1.}),
              "index\tprediction\n7\t" + std::string(written) + "\n");
  }
}

TEST_F(Glue, SimilaritiesAreClipped) {
  const LabelledTexts texts = {.examples = {{.id = "0"}, {.id = "1"}, {.id = "2"}}};
  EXPECT_EQ(GlueSubmission(Named("stsb"), texts, std::vector{-.2, 2.3456, 5.1}),
            "index\tprediction\n0\t0.000\n1\t2.346\n2\t5.000\n");
  EXPECT_THROW(GlueSubmission(Named("stsb"), texts, std::vector<double>{0, NAN, 0}), Error);
}

TEST_F(Glue, OnlyQqpsLabelledFilesMayHaveBrokenRows) {
  folder.Write("QQP/train.tsv",
               "id\tqid1\tqid2\tquestion1\tquestion2\tis_"
               "duplicate\n4\t1\t2\tcut\nhere\tb\t0\n5\t1\t2\ta\t\t1\n");
  testing::internal::CaptureStderr();
  EXPECT_THAT(Read("qqp", Split::kTrain).examples, ElementsAre(FieldsAre("a", "", 1, "5")));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("train.tsv:2: this line has too few columns; skipped 2"));
  folder.Write("QQP/test.tsv", "id\tquestion1\tquestion2\n0\ta\n");
  EXPECT_THAT([&] { Read("qqp", Split::kTest); }, IsRejected("test.tsv:2: expected 3 columns"));
}

TEST_F(Glue, BadLabelsAreRefused) {
  const std::string header = "index\tsentence1\tsentence2\tlabel\n";
  folder.Write("RTE/dev.tsv", header + "0\ta\tb\t1\n");
  EXPECT_THAT([&] { Read("rte", Split::kDev); },
              IsRejected("dev.tsv:2", "entailment, not_entailment"));
  folder.Write("WNLI/dev.tsv", header + "0\ta\tb\t1\n1\ta\tb\t-1\n");
  EXPECT_THAT([&] { Read("wnli", Split::kDev); }, IsRejected("dev.tsv:3", "'-1'"));
  folder.Write("WNLI/train.tsv", header + "0\ta\tb\t-1\n");
  EXPECT_THAT([&] { Read("wnli", Split::kTrain); }, IsRejected("has no labels"));
  folder.Write("STS-B/dev.tsv", header + "0\ta\tb\t50\n");
  EXPECT_THAT([&] { Read("stsb", Split::kDev); }, IsRejected("dev.tsv:2", "from 0 to 5"));
}

TEST_F(Glue, MnlisSetsAreKeptApart) {
  for (const char* name : {"mnli/train", "mnli/validation_matched", "mnli/validation_mismatched",
                           "mnli_matched/test", "mnli_mismatched/test", "ax/test"}) {
    WriteInference(name + std::string("-00000-of-00001.jsonl"));
  }
  for (const auto& [task, split, file] :
       {std::tuple("mnli", Split::kDev, "mnli/validation_matched-"),
        {"mnli", Split::kTest, "mnli_matched/test-"},
        {"mnli_mismatched", Split::kTrain, "mnli/train-"},
        {"mnli_mismatched", Split::kDev, "mnli/validation_mismatched-"},
        {"mnli_mismatched", Split::kTest, "mnli_mismatched/test-"},
        {"ax", Split::kTest, "ax/test-"}}) {
    EXPECT_THAT(Read(task, split).examples,
                ElementsAre(FieldsAre(testing::StartsWith(file), "h", 2, "0")));
  }
  EXPECT_THAT([&] { Read("ax", Split::kDev); }, IsRejected("only a test set"));
  WriteInference("mine/test.jsonl");
  EXPECT_TRUE(HasGlueSplit(Named("mnli"), folder / "mine", Split::kTest));
  EXPECT_FALSE(HasGlueSplit(Named("mnli_mismatched"), folder / "mine", Split::kTest));
  EXPECT_FALSE(HasGlueSplit(Named("ax"), folder / "mine", Split::kTest));
  EXPECT_FALSE(HasGlueSplit(Named("mnli"), folder / "mine/test.jsonl", Split::kTest));
  EXPECT_TRUE(ReadGlue(Named("ax"), folder / "mine/test.jsonl", Split::kTrain).has_targets);
}

TEST_F(Glue, AChoiceOfFilesMustBeClear) {
  WriteInference("mnli/train-00000-of-00002.jsonl");
  WriteInference("mnli/train_small.jsonl");
  EXPECT_THAT([&] { Read("mnli", Split::kTrain); }, IsRejected("one of 2 shards, but 1"));
  WriteInference("mnli/train-00001-of-00002.jsonl");
  EXPECT_EQ(Read("mnli", Split::kTrain).examples.at(1).id, "1");
  EXPECT_THAT([&] { Read("mnli", Split::kDev); }, IsRejected("no dev set", "dev_matched"));
  EXPECT_THAT([&] { ReadGlue(Named("rte"), folder / "mnli/", Split::kTrain); },
              IsRejected("the folder of mnli, not of rte"));
  EXPECT_THAT([&] { ReadGlue(Named("rte"), folder / "mnli/train_small.jsonl", Split::kDev); },
              IsRejected("in the folder of mnli"));
  folder.Write("mnli/train.tsv", "");
  EXPECT_THAT([&] { Read("mnli", Split::kTrain); }, IsRejected("could be", "train.tsv"));
}

// The sums of the targets were taken with awk.
TEST_F(Glue, ReadsThePublishedFiles) {
  const std::optional<Path> data = RealData("glue");
  if (!data) GTEST_SKIP() << "STARMOE_TEST_DATA is not set";
  for (const auto& [task, split, count, sum] :
       std::vector<std::tuple<const char*, Split, size_t, double>>{
           {"cola", Split::kTrain, 8551, 6023},
           {"cola", Split::kDev, 1043, 721},
           {"sst2", Split::kTrain, 67349, 37569},
           {"sst2", Split::kDev, 872, 444},
           {"mrpc", Split::kTrain, 3668, 2474},
           {"mrpc", Split::kDev, 408, 279},
           {"stsb", Split::kTrain, 5749, 15528.0434},
           {"stsb", Split::kDev, 1500, 3545.86133},
           {"qqp", Split::kTrain, 8999, 3252},
           {"mnli", Split::kTrain, 8999, 8896},
           {"mnli", Split::kDev, 9815, 9549},
           {"qnli", Split::kTrain, 8999, 4476},
           {"qnli", Split::kDev, 5463, 2761},
           {"rte", Split::kTrain, 2490, 1241},
           {"rte", Split::kDev, 277, 131},
           {"wnli", Split::kTrain, 635, 312},
           {"wnli", Split::kDev, 71, 31},
       }) {
    const LabelledTexts texts = ReadGlue(Named(task), *data, split);
    double total = 0;
    for (const LabelledText& example : texts.examples) total += example.target;
    EXPECT_EQ(texts.examples.size(), count) << texts.name;
    EXPECT_NEAR(total, sum, 1e-3) << texts.name;
  }
}

}  // namespace
}  // namespace starmoe
