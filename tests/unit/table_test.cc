#include "data/labelled/table.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using Words = std::vector<std::string>;

class Table : public testing::Test {
 protected:
  LabelledTexts Read(std::string_view name, std::string_view content,
                     const TableColumns& columns = {}, Targets targets = Targets::kRequired,
                     const Words& known = {}) const {
    return ReadTable({folder.Write(name, content)}, columns, targets, known);
  }

  Words Texts(std::string_view name, std::string_view content) const {
    Words texts;
    for (const LabelledText& example : Read(name, content, {}, Targets::kOptional).examples) {
      texts.push_back(example.text);
    }
    return texts;
  }

  ScratchFolder folder;
};

TEST_F(Table, AsUsersSaveItGivesTheCleanResult) {
  const std::vector<std::pair<const char*, const char*>> files = {
      {"a.csv", "text,label\nso so,no\n星,yes\n"},
      {"a.CSV", "\ufefftext,label\r\nso so,no\r\n\r\n星,yes"},
      {"a.csv", "text,label\rso so,no\r星,yes\r"},
      {"a.csv", "text,label\r\r\nso so,no\r\r\n星,yes\r\r\n"},
      {"a.csv", "\n LABEL , Text\n no\u00a0,so so\n,\nyes,星\n \n"},
      {"a.csv", "\"\",\"text\",\"label\"\n\"1\",\"so so\",\"no\"\n\"2\",\"星\",\"yes\"\n"},
      {"a.csv", "sep=;\ntext;label;note\nso so;no;a, b\n星;yes;\n"},
      {"a.csv", "My \"reviews, 2024\n\nText\ntext,label,,\nso so,no,,\n星,yes,,\n"},
      {"a.csv", "text\tlabel\nso so\tno\n星\tyes\n"},
      {"a.txt", "text,label\nso so,no\n星,yes\n"},
      {"a.tsv", "\"text\"\t\"label\"\n\"so so\"\t\"no\"\n\"星\"\t\"yes\"\n"},
      {"a.txt", R"([{"text": "so so", "label": "no"}, {"text": "星", "label": "yes"}])"},
      {"a.jsonl",
       "{\"text\": \"so so\", \"label\": \"no\", \"x\": [1]}\r\n\n{\"Label\": \"yes\", \"TEXT\": "
       "\"星\"}"}};
  for (const auto& [name, content] : files) {
    const LabelledTexts texts = Read(name, content);
    EXPECT_THAT(texts.labels, ElementsAre("no", "yes")) << content;
    EXPECT_TRUE(texts.has_targets);
    EXPECT_THAT(texts.examples, ElementsAre(FieldsAre("so so", std::nullopt, 0, "0"),
                                            FieldsAre("星", std::nullopt, 1, "1")))
        << content;
  }
}

TEST_F(Table, RowsWithoutTextAreSkippedAndTheOthersKeepTheirPlaces) {
  EXPECT_THAT(
      Read("a.jsonl", R"({"text": null, "label": 0} {"text": "a", "label": 0} {"label": 1}
                                 {"text": NaN, "label": NaN} {"text": "b", "label": 1})")
          .examples,
      ElementsAre(FieldsAre("a", std::nullopt, 0, "1"), FieldsAre("b", std::nullopt, 1, "4")));
}

TEST_F(Table, CsvFollowsRfc4180) {
  EXPECT_THAT(
      Texts("a.csv",
            "text,n\r\n\"a, \"\"b\"\"\r\n\r\nc\",1\r\n5\" disk,2\r\n\"\",3\r\n\"\"\"\",\"4\""),
      ElementsAre("a, \"b\"\n\nc", "5\" disk", "", "\""));
}

TEST_F(Table, TsvIsQuotedOnlyIfAllOfItCanBe) {
  EXPECT_THAT(Texts("a.tsv", "text\tn\n\"a \"\"b\"\"\"\t1\n"), ElementsAre("a \"b\""));
  EXPECT_THAT(Texts("a.tsv", "text\tn\n\"a\nb\tc\"\t1\nd\t2\n"), ElementsAre("a\nb\tc", "d"));
  EXPECT_THAT(Texts("a.tsv", "text\tn\n\"a\" b\t1\n\"c\"\t2\n"), ElementsAre("\"a\" b", "\"c\""));
  EXPECT_THAT(Texts("a.tsv", "text\tn\na \"b\"\t1\n\"c\"\t2\n"), ElementsAre("a \"b\"", "\"c\""));
  EXPECT_THAT(Texts("a.tsv", "\"text\"\tn\n\"a\t1\nb\"\t2\n"), ElementsAre("a\t1\nb"));
  EXPECT_THAT([&] { Texts("a.tsv", "text\tn\n\"a\t1\nb\"\t2\n"); }, IsRejected("a.tsv:2", "CSV"));
  EXPECT_THAT(Texts("a.txt", "text\na, b; c\n"), ElementsAre("a, b; c"));
  EXPECT_THAT([&] { Texts("a.tsv", "text\n\"a\nb\"\n"); }, IsRejected("a.tsv:2", "CSV"));
}

TEST_F(Table, BadInputIsRefusedWithItsPlace) {
  const std::vector<std::tuple<const char*, std::string, const char*>> cases = {
      {"a.csv", "text,label\n\"a\nb\",x\nc, d,y\n",
       "a.csv:4: expected 2 columns as in the header, found 3"},
      {"a.csv", "text,label\na,x\nb\n", "a.csv:3: expected 2 columns"},
      {"a.csv", "text,label\na,x\n\"b,y\nc,z\n", "a.csv:3: a quote opens here and is never closed"},
      {"a.csv", "text,label\n\"b,y\n\"c\",z\n", "a.csv:2: text follows the quote"},
      {"a.tsv", "text\tlabel\n\"a\" b\tx\nc\n", "a.tsv:3: expected 2 columns"},
      {"a.tsv", "text\tlabel\n\"a\nb\"\tx\nc\n", "a.tsv:4: expected 2 columns"},
      {"a.csv", "review;label\na;x\n",
       "a.csv:1: no column is named 'text'; the names there are: 'review', 'label'"},
      {"a.csv", "text,class\na,x\n", "no column is named 'label'"},
      {"a.csv", "text,label,text\na,x,b\n", "columns 1 and 3 are both named 'text'"},
      {"a.csv", "text,label\na,x\n\ufeffText,label\n", "a.csv:3: the header is repeated"},
      {"a.csv", "text,label\na,x\nb, \n", "a.csv:3: the label is missing"},
      {"a.csv", "text,label\ncaf\xe9,x\n", "a.csv:2: not UTF-8"},
      {"a.csv", "text,label\n", "a.csv has no examples"},
      {"a.csv", "", "a.csv has no examples"},
      {"a.csv", "text,label\na,-1\n", "all are -1"},
      {"a.jsonl", "\n{\"text\": [], \"label\": 1}", "a.jsonl:2: 'text' must be a string"},
      {"a.jsonl", R"({"text": "a", "label": [1]})",
       "a.jsonl:1: 'label' must be a string or a number, found array"},
      {"a.jsonl", R"({"text": "a", "label": null})", "a.jsonl:1: the label is missing"}};
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { Read(std::get<0>(bad), std::get<1>(bad)); }, IsRejected(std::get<2>(bad)));
  }
  EXPECT_THAT([&] { ReadTable({folder.path()}, {}, Targets::kRequired); },
              IsRejected("is a folder"));
  EXPECT_THAT([&] { Read("a.csv", "text\na\n", {.label = "text"}); },
              IsRejected("both a text and the label"));
}

TEST_F(Table, NumbersSortByValueAndSpellingsMerge) {
  EXPECT_THAT(Read("a.csv", "text,label\na,10\nb,2\nc,-1\nd,2.0\ne,2\nf,B\ng,a\n").labels,
              ElementsAre("-1", "2", "10", "a", "B"));
  testing::internal::CaptureStderr();
  const LabelledTexts texts = Read("a.csv", "text,label\na,ÉTÉ\nb,été\nc,été\nd,no\n");
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("a.csv:2: the label 'ÉTÉ' is read as 'été'"));
  EXPECT_THAT(texts.labels, ElementsAre("no", "été"));
  EXPECT_EQ(texts.examples[0].target, 1);
}

TEST_F(Table, ValuesAndMissingLabelsAreClassesOnlyIfDeclared) {
  EXPECT_THAT(Read("a.csv", "text,label\na,1.0\nb,0.0\nc,-1\n").labels,
              ElementsAre("-1", "0.0", "1.0"));
  for (const auto& [label, advice] : {std::pair("2.5", "data.regression"),
                                      {"2,5", "data.regression"},
                                      {"NA", "missing label"},
                                      {"-1", "missing label"}}) {
    const Path file =
        folder.Write("a.csv", fmt::format("text;label\na;0\nb;1\nc;2\nd;{}\n", label));
    const auto read = [&](const Words& declared) {
      return ReadTable({file}, {}, Targets::kRequired, declared, Known::kSome).labels;
    };
    EXPECT_THAT([&] { read({"other"}); }, IsRejected("a.csv:5", advice, "model.labels"));
    EXPECT_THAT(read({label}), testing::UnorderedElementsAre("0", "1", "2", label));
  }
  const Path letters = folder.Write("a.csv", "text,label\na,a\nb,A\n");
  EXPECT_THAT(ReadTable({letters}, {}, Targets::kRequired, {"a", "A"}, Known::kSome).labels,
              ElementsAre("A", "a"));
}

TEST_F(Table, NumbersStandForTheOutputsOfAHeadThatHasNamesForThem) {
  const Path file = folder.Write("a.csv", "text,label\na,2\n");
  const auto target = [&](const Words& head, Known known = Known::kOutputs) {
    return ReadTable({file}, {}, Targets::kRequired, head, known).examples[0].target;
  };
  EXPECT_EQ(target({"x", "y", "z"}), 2);
  EXPECT_EQ(target({"1", "2", "3"}), 1);
  EXPECT_THAT([&] { target({"x", "y"}); }, IsRejected("a.csv:2", "--classes"));
  EXPECT_THAT([&] { target(Words(5000, "x"), Known::kAll); }, IsRejected("x, x and 4992 more"));
}

TEST_F(Table, KnownLabelsKeepTheirOrder) {
  const Words known = {"yes", "no", "1", "No"};
  const LabelledTexts texts =
      Read("a.csv", "text,label\na,YES\nb,1.0\nc,No\n", {}, Targets::kRequired, known);
  EXPECT_EQ(texts.labels, known);
  EXPECT_THAT(texts.examples, ElementsAre(FieldsAre("a", std::nullopt, 0, "0"),
                                          FieldsAre("b", std::nullopt, 2, "1"),
                                          FieldsAre("c", std::nullopt, 3, "2")));
  EXPECT_THAT([&] { Read("a.csv", "text,label\na,maybe\n", {}, Targets::kOptional, known); },
              IsRejected("a.csv:2: the label 'maybe' is not one of: yes, no"));
}

TEST_F(Table, LabelsMayBeAbsentWhereTheyAreOptional) {
  for (const char* content :
       {"text\na\n", "text,label\na,\n", "text,label\na,-1\n", "text,label\na,yes\nb,\n"}) {
    const LabelledTexts texts = Read("a.csv", content, {}, Targets::kOptional, {"no", "yes"});
    EXPECT_FALSE(texts.has_targets) << content;
    EXPECT_THAT(texts.labels, ElementsAre("no", "yes"));
    EXPECT_EQ(texts.examples[0].target, 0);
  }
  EXPECT_TRUE(Read("a.csv", "text,label\na,-1\n", {}, Targets::kOptional, {"-1", "1"}).has_targets);
}

TEST_F(Table, PairsAndValuesFromSeveralFiles) {
  const TableColumns columns = {{"q", "a"}, "score", /*regression=*/true};
  const LabelledTexts texts =
      ReadTable({folder.Write("a.csv", "ID,a,q,score\nx7,b,a,+1.5e0\n"),
                 folder.Write("b.jsonl", R"({"q": 42, "a": "d", "score": -1})")},
                columns, Targets::kRequired);
  EXPECT_THAT(texts.labels, ElementsAre());
  EXPECT_THAT(texts.examples,
              ElementsAre(FieldsAre("a", "b", 1.5, "x7"), FieldsAre("42", "d", -1, "1")));
  EXPECT_EQ(TablePredictions(texts, std::vector{-.25, 3.}), "id\tprediction\nx7\t-0.25\n1\t3\n");
  EXPECT_THAT([&] { Read("a.csv", "q;a;score\na;b;3,5\n", columns); },
              IsRejected("a.csv:2", "with a point"));
  EXPECT_THAT([&] { Read("a.csv", "q,a,score\na,b,nan\n", columns); }, IsRejected("not a number"));
}

TEST_F(Table, PredictionsStayText) {
  const LabelledTexts texts = {.labels = {"-1", "=1+1", "a\tb"},
                               .examples = {{.id = "@x"}, {.id = "\"q\""}, {.id = "a\nb"}}};
  EXPECT_EQ(TablePredictions(texts, std::vector{0., 1., 2.}),
            "id\tprediction\n'@x\t-1\n\"\"\"q\"\"\"\t'=1+1\n\"a\nb\"\t\"a\tb\"\n");
}

}  // namespace
}  // namespace starmoe
