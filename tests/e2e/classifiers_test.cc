// Training and scoring BERT and ViT, as a user would.

#include "tests/support/classifiers.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

class Classifiers : public testing::Test {
 protected:
  Classifiers() { AddClassifiers(work); }

  Outcome Train(const char* recipe, Arguments overrides = {}) const {
    overrides.insert(overrides.begin(), {"train", recipe});
    return work.Run(overrides);
  }

  // The lines of metrics that have an evaluation.
  std::vector<json> Evaluations(const std::string& run = "run") const {
    std::vector<json> lines = work.Metrics(run);
    std::erase_if(lines, [](const json& line) { return !line.contains("valid_loss"); });
    return lines;
  }

  static Arguments Eval(const char* task, const char* data, Arguments more = {}) {
    more.insert(more.begin(), {"eval", "run", "--task", task, "--data", data});
    return more;
  }

  // Two corruptions at two severities.
  void WriteCorrupted() const {
    for (const int severity : {1, 3}) {
      WritePhotos(work, fmt::format("c/fog/{}", severity), 5, 2 * severity);
      WritePhotos(work, fmt::format("c/snow/{}", severity), 5, 3 * severity);
    }
  }

  // An RTE folder whose test set has no labels.
  void WriteRte() const {
    std::string labelled = "index\tsentence1\tsentence2\tlabel\n";
    for (int i = 0; i < 32; ++i) {
      labelled += fmt::format("{}\tthe \"film\t{}\n", i,
                              i % 2 == 0 ? "so fine\tentailment" : "dull\tnot_entailment");
    }
    work.Write("glue/RTE/train.tsv", labelled);
    work.Write("glue/RTE/dev.tsv", labelled + "32\tthe film\tso fine\tentailment\n");
    work.Write("glue/RTE/test.tsv",
               "index\tsentence1\tsentence2\n0\tthe film\tdull\n1\tthe film\tso fine\n");
  }

  Workspace work;
};

class BothFamilies : public Classifiers, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Classifiers, BothFamilies, testing::Values("bert.yaml", "vit.yaml"));

TEST_P(BothFamilies, LearnAndAreEvaluatedAtTheEndOfEachEpoch) {
  ASSERT_THAT(Train(GetParam(), {"train.epochs=8"}), Exits(0));
  const std::vector<json> evaluations = Evaluations();
  ASSERT_EQ(evaluations.size(), 8);
  for (size_t i = 0; i < evaluations.size(); ++i) EXPECT_EQ(evaluations[i]["epoch"], i + 1);
  EXPECT_EQ(evaluations.back()["valid_acc"], 1);
}

TEST_P(BothFamilies, ResumeAndRecomputeChangeNoBit) {
  ASSERT_THAT(Train(GetParam(), {"out=whole", "checkpoint={every: 7, keep: 0}"}), Exits(0));
  fs::copy(work / "whole", work / "run", fs::copy_options::recursive);
  const std::vector<std::string> names = work.Checkpoints();
  for (size_t i = 1; i < names.size(); ++i) fs::remove_all(work / "run/checkpoints" / names[i]);
  ASSERT_THAT(Train(GetParam()), Exits(0, "resum"));
  EXPECT_EQ(work.FinalState(), work.FinalState("whole"));
  EXPECT_EQ(work.Metrics(), work.Metrics("whole"));

  ASSERT_THAT(Train(GetParam(), {"out=lean", "train.recompute=true"}), Exits(0));
  EXPECT_EQ(work.FinalState("lean"), work.FinalState("whole"));
}

TEST_P(BothFamilies, EveryDropoutActsAndNoneDependsOnTheMicroBatch) {
  const auto first_step = [&](const std::string& change) {
    fs::remove_all(work / "run");
    EXPECT_THAT(
        Train(GetParam(), {"train.steps=1", change,
                           "model.moe={balance_loss: {type: none}, router: {type: linear}}"}),
        Exits(0));
    return work.Metrics().at(0).at("grad_norm").get<double>();
  };
  const double whole = first_step("seed=0");
  EXPECT_NEAR(first_step("train.micro_batch_size=2"), whole, 1e-5 * whole);
  for (const char* key : {"dropout", "attention_dropout", "drop_path", "moe.expert_dropout"}) {
    EXPECT_NE(first_step(fmt::format("model.{}=0", key)), whole) << key;
  }
}

TEST_P(BothFamilies, TrainWithCallbacksInBf16AndRefuseWhatOnlyALanguageModelCanDo) {
  ASSERT_THAT(Train(GetParam(), {"precision=bf16", "callbacks=[{type: specialization}]"}),
              Exits(0));
  EXPECT_LT(Evaluations().back()["valid_loss"], Evaluations().front()["valid_loss"]);
  EXPECT_THAT(work.Run({"generate", "run"}), Exits(2));
  EXPECT_THAT(work.Run(Eval("perplexity", "valid.txt")), Exits(2, "needs a language model"));
  EXPECT_THAT(Train(GetParam(), {"out=other", "callbacks=[{type: sample}]"}),
              Exits(2, "only for the task pretrain"));
}

TEST_F(Classifiers, ALanguageModelLearnsLabelsAndIsThenAClassifier) {
  ASSERT_THAT(work.Train({"out=parent", "train.steps=2"}), Exits(0));
  const auto eval = [&](const char* model) {
    return Arguments{"eval", model, "--task", "table", "--data", "held_out.csv"};
  };
  EXPECT_THAT(work.Run(eval("parent")),
              Exits(2, "needs a BERT or a decoder with a head for labels"));
  work.Write("tune.yaml",
             "{model: {init_from: parent}, precision: fp32, train: {epochs: 8, batch_size: 8}, "
             "optimizer: {lr: 0.01},\n"
             " data: {train: [texts.csv], valid: [held_out.csv], text_columns: [review], "
             "label_column: verdict}}");
  EXPECT_THAT(work.Run({"train", "tune.yaml", "task=text_classification"}),
              Exits(2, "must be pretrain or sequence_classification"));
  ASSERT_THAT(work.Run({"train", "tune.yaml", "task=sequence_classification", "out=run"}),
              Exits(0, "the head is new, with 2 outputs"));
  EXPECT_EQ(work.RunForJson(eval("run"))["acc"], 1);
  EXPECT_THAT(work.Run({"generate", "run"}), Exits(2, "is a classifier"));
  EXPECT_THAT(work.Run({"export", "run", "--out", "hf"}), Exits(2, "only a dense BERT or ViT"));

  // The labels of a parent tell the task, and its head is kept.
  ASSERT_THAT(work.Run({"train", "tune.yaml", "model.init_from=run", "out=again", "train.steps=1",
                        "optimizer.lr=0", "model.moe.router.update=never"}),
              Exits(0));
  EXPECT_EQ(work.RunForJson(eval("again"))["loss"], work.RunForJson(eval("run"))["loss"]);
}

// With the held-out labels swapped, learning makes the score worse.
TEST_F(Classifiers, TheBestEpochIsKeptAndIsTheRunsModel) {
  work.Write("swapped.csv", "review,verdict\nso fine,poor\ndull,good\nfine,poor\nso dull,good\n");
  ASSERT_THAT(Train("bert.yaml", {"data.valid=[swapped.csv]", "train.epochs=8",
                                  "checkpoint={select: best, keep: 1}"}),
              Exits(0));
  const std::vector<json> evaluations = Evaluations();
  const json best = *std::ranges::max_element(evaluations, {},
                                              [](const json& line) { return line["valid_acc"]; });
  ASSERT_LT(best["step"], evaluations.back()["step"]);
  EXPECT_EQ(evaluations.back()["best_step"], best["step"]);
  EXPECT_EQ(work.Checkpoints().size(), 2);
  Arguments eval = Eval("table", "swapped.csv");
  eval.insert(eval.end(), {"--precision", "fp32"});
  EXPECT_NEAR(work.RunForJson(eval)["loss"], best["valid_loss"], 1e-6);
  EXPECT_THAT(Train("bert.yaml", {"train.epochs=9", "checkpoint.select=best"}),
              Exits(2, "swapped.csv -> 21 samples of held_out.csv"));
  EXPECT_THAT(Train("bert.yaml", {"train.batch_size=2"}), Exits(2, "train.batch_size"));
}

TEST_F(Classifiers, DynMoeCanTakeAnEpochForItsPeriod) {
  const auto gradients = [&](const std::string& period) {
    fs::remove_all(work / "run");
    const std::string router = fmt::format("{{type: dynmoe, initial_experts: 1, {}}}", period);
    EXPECT_THAT(Train("bert.yaml", {"train.epochs=2", "model.moe.router=" + router}), Exits(0));
    return work.Metrics().back().at("grad_norm");
  };
  const json by_epoch = gradients("adapt_by_epoch: true");
  EXPECT_EQ(gradients("adapt_every: " + Evaluations().at(0).at("step").dump()), by_epoch);
  EXPECT_NE(gradients("adapt_every: 0"), by_epoch);
}

TEST_F(Classifiers, ATableWithoutLabelsGetsPredictionsAndNoFileIsOverwritten) {
  ASSERT_THAT(Train("bert.yaml", {"train.epochs=8"}), Exits(0));
  work.Write("new.tsv", "\xEF\xBB\xBFID\tText\r\n=a\tso dull\r\n\r\nb\tthe film was fine");
  const Arguments predict =
      Eval("table", "new.tsv", {"--text-columns", "text", "--predictions", "out.tsv"});
  ASSERT_THAT(work.Run(predict), Exits(0));
  EXPECT_EQ(ReadFile(work / "out.tsv"), "id\tprediction\n'=a\tpoor\nb\tgood\n");
  EXPECT_THAT(work.Run(predict), Exits(2, "out.tsv exists"));
  EXPECT_THAT(work.Run(Eval("table", "new.tsv")), Exits(2, "new.tsv", "review"));
  EXPECT_THAT(work.Run(Eval("table", "held_out.csv", {"--label-column", "verdikt"})),
              Exits(2, "verdikt"));

  work.Write("gap.csv", "review\ndull\n\"\"\n\nfine\n");
  EXPECT_EQ(work.RunForJson(Eval("table", "gap.csv"))["examples"], 3);
}

TEST_F(Classifiers, AGlueTaskFindsItsFilesAndWritesASubmission) {
  WriteRte();
  ASSERT_THAT(Train("bert.yaml", {"data={task: RTE, train: [glue], valid: []}", "train.epochs=10",
                                  "model.labels=[entailment, not_entailment, spare]"}),
              Exits(0));
  EXPECT_EQ(work.RunForJson(Eval("rte", "glue"))["acc"], 1);
  ASSERT_THAT(work.Run(Eval("rte", "glue", {"--split", "test", "--predictions", "RTE.tsv"})),
              Exits(0));
  EXPECT_EQ(ReadFile(work / "RTE.tsv"), "index\tprediction\n0\tnot_entailment\n1\tentailment\n");
}

TEST_F(Classifiers, AModelCanBeUpcycledAndGetsANewHeadForRegression) {
  ASSERT_THAT(Train("bert.yaml", {"model.moe={layers: [], expert_dropout: 0}"}), Exits(0));
  work.Write("stars.csv", "text,label\nfine,4\ndull,1\nso fine,5\nso dull,0.5\n");
  work.Write(
      "next.yaml",
      "model: {init_from: run, moe: {layers: [1], experts: 4, top_k: 2, from_dense: split}}\n"
      "data: {train: [stars.csv], valid: [stars.csv], regression: true}\n"
      "train: {epochs: 40, batch_size: 4}\n"
      "optimizer: {lr: 0.01, warmup_steps: 0}\n");
  ASSERT_THAT(Train("next.yaml", {"out=next"}), Exits(0, "upcycling 1 of 2", "the head is new"));
  EXPECT_GT(Evaluations("next").back()["valid_pearson"], 0.9);
}

TEST_F(Classifiers, AugmentationDoesNotDependOnTheWorkers) {
  const auto trained = [&](const char* out, const char* change) {
    EXPECT_THAT(Train("vit.yaml", {fmt::format("out={}", out), "train.steps=3", change}), Exits(0));
    return work.FinalState(out);
  };
  const uint64_t alone = trained("a", "data.workers=1");
  EXPECT_EQ(trained("b", "data.workers=3"), alone);
  EXPECT_NE(trained("c", "data={least_crop_area: 1, flip: false}"), alone);
}

TEST_F(Classifiers, ABrokenImageIsNamedAndSkippedOnlyIfAllowed) {
  work.Write("photos/train/red/torn.png", "\x89PNG\r\n");
  EXPECT_THAT(Train("vit.yaml"), Exits(2, "torn.png"));
  fs::remove_all(work / "run");
  ASSERT_THAT(Train("vit.yaml", {"data.skip_broken=true"}),
              Exits(0, "torn.png", "skipping 1 broken"));
  EXPECT_THAT(work.Run(Eval("imagenet", "photos/train")), Exits(2, "torn.png"));
  EXPECT_EQ(work.RunForJson(Eval("imagenet", "photos/train", {"--skip-broken"}))["examples"], 36);

  WriteCorrupted();
  work.Write("c/snow/3/red/split.png", "\x89PNG\r\n");
  const auto with = [&](const char* callbacks) {
    return Train("vit.yaml",
                 {"out=corrupted", "train.steps=1", "data.skip_broken=true", callbacks});
  };
  EXPECT_THAT(with("callbacks=[{type: imagenet_c, data: c}]"), Exits(2, "split.png"));
  EXPECT_FALSE(fs::exists(work / "corrupted/metrics.jsonl"));
  EXPECT_THAT(with("callbacks=[{type: imagenet_c, data: c, skip_broken: true}]"),
              Exits(0, "split.png"));
}

TEST_F(Classifiers, ASubsetOfClassesMapsToItsOutputs) {
  ASSERT_THAT(Train("vit.yaml", {"train.epochs=8"}), Exits(0));
  fs::remove_all(work / "photos/val/blue");
  EXPECT_EQ(work.RunForJson(Eval("imagenet", "photos/val"))["acc"], 1);
  fs::rename(work / "photos/val/red", work / "photos/val/a");
  fs::rename(work / "photos/val/green", work / "photos/val/b");
  EXPECT_THAT(work.Run(Eval("imagenet", "photos/val")), Exits(2, "--classes"));
  work.Write("classes.txt", "c\nb\na\n");
  EXPECT_EQ(work.RunForJson(Eval("imagenet", "photos/val", {"--classes", "classes.txt"}))["acc"],
            1);
}

TEST_F(Classifiers, AdaptationStartsAfreshForEachSetUnlessCarriedAndLeavesTheRunAlone) {
  WriteCorrupted();
  ASSERT_THAT(Train("vit.yaml", {"callbacks=[{type: imagenet_c, data: c, batch_size: 4}]"}),
              Exits(0));
  const uint64_t trained = work.FinalState();
  const auto adapted = [&](Arguments more) {
    more.insert(more.end(), {"--adapt", "--batch-size", "4"});
    return work.RunForJson(Eval("imagenet_c", "c", more));
  };
  const json all = adapted({}), severe = adapted({"--severities", "3"});
  const json carried = adapted({"--adapt-carry"});
  EXPECT_EQ(work.FinalState(), trained);
  EXPECT_EQ(all["tasks"], work.RunForJson(Eval("imagenet_c", "c", {"--batch-size", "4"}))["tasks"]);
  EXPECT_FALSE(all.contains("mce"));

  const json& sets = all["adapted"]["tasks"];
  EXPECT_NE(sets["snow/3"]["loss"], all["tasks"]["snow/3"]["loss"]);
  EXPECT_EQ(sets["snow/3"], severe["adapted"]["tasks"]["snow/3"]);
  EXPECT_EQ(sets["snow/1"], carried["adapted"]["tasks"]["snow/1"]);  // The first.
  EXPECT_NE(sets["snow/3"], carried["adapted"]["tasks"]["snow/3"]);

  const json logged = work.Metrics().back();
  EXPECT_EQ(logged["imagenet_c/acc"], all["acc"]);
  EXPECT_EQ(logged["imagenet_c_adapted/snow/3"], sets["snow/3"]["acc"]);
  EXPECT_THAT(work.Run(Eval("imagenet_c", "c", {"--adapt", "--adapt-rate", "0.5"})).out,
              testing::AllOf(HasSubstr("\nsnow "), HasSubstr(" -> "),
                             HasSubstr("rate 0.5 with batch size 32, in an order shuffled")));
}

TEST_F(Classifiers, TheWholeOfImagenetCHasAMeanCorruptionError) {
  ASSERT_THAT(Train("vit.yaml", {"train.epochs=8"}), Exits(0));
  for (const char* corruption :
       {"gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur",
        "motion_blur", "zoom_blur", "snow", "frost", "fog", "brightness", "contrast",
        "elastic_transform", "pixelate", "jpeg_compression"}) {
    fs::create_directories(work / "c" / corruption);
    for (const char* severity : {"1", "2", "3", "4", "5"}) {
      fs::create_directory_symlink(work / "photos/val", work / "c" / corruption / severity);
    }
  }
  // One of the 75 sets is all wrong, and the others all right.
  fs::remove(work / "c/fog/2");
  fs::create_directory(work / "c/fog/2");
  fs::copy(work / "photos/val/red", work / "c/fog/2/blue");
  EXPECT_NEAR(work.RunForJson(Eval("imagenet_c", "c"))["mce"], 0.2 / 0.819324 / 15, 1e-9);
}

TEST_F(Classifiers, TextsAdaptTooAndARouterThatCannotSaysSo) {
  ASSERT_THAT(Train("bert.yaml"), Exits(0));
  const json report = work.RunForJson(Eval("table", "held_out.csv", {"--adapt"}));
  EXPECT_NE(report["adapted"]["loss"], report["loss"]);

  fs::remove_all(work / "run");
  ASSERT_THAT(work.Train({"train.steps=2"}), Exits(0));
  const json language = work.RunForJson(Eval("perplexity", "valid.txt", {"--adapt"}));
  EXPECT_NE(language["adapted"].at("loss"), language.at("loss"));

  fs::remove_all(work / "run");
  ASSERT_THAT(Train("bert.yaml", {"model.moe.router.type=linear", "train.steps=1"}), Exits(0));
  EXPECT_THAT(work.Run(Eval("table", "held_out.csv", {"--adapt"})),
              Exits(0, "nothing to adapt in this linear router"));
  EXPECT_THAT(work.Run(Eval("table", "held_out.csv", {"--adapt-rate", "1"})),
              Exits(2, "without --adapt"));
}

TEST_F(Classifiers, AStudyTakesEachColumnAtItsBestRate) {
  work.Write("demo.yaml",
             "out: study\nseeds: [0, 1]\n"
             "base: {extends: bert.yaml, train: {epochs: 6}, checkpoint: {select: best}}\n"
             "arms: {linear: {model.moe.router.type: linear}, star: {}}\n"
             "grid: {model.moe.experts: [2, 4], optimizer.lr: [0, 0.01]}\n"
             "compare: valid_score\nacross: model.moe.experts\nbest_over: optimizer.lr\n");
  const Outcome outcome = work.Run({"study", "demo.yaml"});
  ASSERT_THAT(outcome, Exits(0));
  const json summary = json::parse(ReadFile(work / "study/study.json"))["summary"];
  ASSERT_EQ(summary.size(), 2);
  ASSERT_EQ(summary[1]["columns"].size(), 2);
  for (const json& column : summary[1]["columns"]) {
    const std::string arm = column["arm"];
    EXPECT_THAT(arm, testing::AllOf(HasSubstr("star"), HasSubstr("lr=0.01")));
    double best = 0;
    for (const json& line : Evaluations("study/" + arm + "/seed-1")) {
      best = std::max<double>(best, line["valid_score"]);
    }
    EXPECT_EQ(column["values"][1], best);
  }
}

}  // namespace
}  // namespace starmoe
