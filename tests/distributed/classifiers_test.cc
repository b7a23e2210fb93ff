// BERT and ViT on several ranks, with dropout, compute what one rank does.

#include "tests/support/classifiers.h"

#include "tests/distributed/ranks.h"

namespace starmoe {
namespace {

class ClassifiersOnRanks : public WithRanks {
 protected:
  ClassifiersOnRanks() { AddClassifiers(work); }

  void ExpectRanksMatch(const char* recipe, const Arguments& task) const {
    // After one such step Adam's mean is the gradient.
    const Arguments train = {"train", recipe, "train.steps=1", "model.moe.balance_loss.type=none",
                             "optimizer={lr: 0, betas: [0, 0.95], clip_norm: 0}"};
    ASSERT_THAT(work.Run(train + Arguments{"out=one"}), Exits(0));
    // 21 examples in fours leave the last batch with one, and a rank without any.
    const Arguments eval = Arguments{"eval",         "one", "--adapt",     "--adapt-rate", "0.2",
                                     "--batch-size", "4",   "--precision", "fp32"} +
                           task;
    const nlohmann::json expected = work.RunForJson(eval);
    ASSERT_GT(std::abs(expected["adapted"]["loss"].get<double>() - expected["loss"].get<double>()),
              1e-5);
    for (const int expert_ranks : {1, 2}) {
      const std::string out = fmt::format("experts-{}", expert_ranks);
      ASSERT_THAT(work.Run(train + On(2, expert_ranks) + Arguments{"out=" + out}), Exits(0));
      ExpectSameRun(out, "one");
      const nlohmann::json report = work.RunForJson(
          eval + Arguments{"--ranks", "2", "--expert-ranks", std::to_string(expert_ranks)});
      EXPECT_NEAR(report["loss"], expected["loss"], 1e-6);
      EXPECT_NEAR(report["adapted"]["loss"], expected["adapted"]["loss"], 1e-6);
    }
  }
};

TEST_F(ClassifiersOnRanks, BertTrainsAndAdaptsAsOnOne) {
  ExpectRanksMatch("bert.yaml", {"--task", "table", "--data", "held_out.csv"});
}

TEST_F(ClassifiersOnRanks, ADecoderTrainsAndAdaptsAsOnOne) {
  ExpectRanksMatch("decoder.yaml", {"--task", "table", "--data", "held_out.csv"});
}

TEST_F(ClassifiersOnRanks, VitTrainsAndAdaptsAsOnOne) {
  ExpectRanksMatch("vit.yaml", {"--task", "imagenet", "--data", "photos/val"});
}

}  // namespace
}  // namespace starmoe
