#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/text.h"
#include "tests/support/tokenizers.h"

namespace starmoe {
namespace {

using Ids = std::vector<int32_t>;
using testing::FieldsAre;

std::unique_ptr<Tokenizer> WithProcessor(const std::string& processor,
                                         std::string_view config = "{}") {
  return LoadDocument(ByteLevelDocument(), R"({"post_processor": )" + processor + "}", config);
}

constexpr const char* kBert = R"({"type": "BertProcessing", "cls": ["c", 1], "sep": ["s", 2]})";

TEST(Segments, BertFromItsVocabularyAlone) {
  const ScratchFolder folder;
  folder.Write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n");
  const auto bert = LoadTokenizer(folder.path());
  EXPECT_THAT(bert->EncodeSegments("a a", "b", 9),
              FieldsAre(Ids{2, 4, 4, 3, 5, 3}, Ids{0, 0, 0, 0, 1, 1}));
  EXPECT_THAT(bert->EncodeSegments("a b a", {}, 4), FieldsAre(Ids{2, 4, 5, 3}, Ids(4)));
  EXPECT_THAT(bert->EncodeSegments("a", "", 9), FieldsAre(Ids{2, 4, 3}, Ids(3)));
  EXPECT_THAT(bert->EncodeSegments("", " ", 9), FieldsAre(Ids{2, 3, 3}, Ids{0, 0, 1}));
  EXPECT_THAT([&] { bert->EncodeSegments("a", "b", 3); }, IsRejected("3 special tokens"));
}

TEST(Segments, RobertaHasOneSegment) {
  const auto roberta =
      WithProcessor(R"({"type": "RobertaProcessing", "cls": ["c", 1], "sep": ["s", 2]})");
  EXPECT_THAT(roberta->EncodeSegments("xx", "yy", 6), FieldsAre(Ids{1, 'x', 2, 2, 'y', 2}, Ids(6)));
}

TEST(Segments, ATemplateSetsOrderAndSegments) {
  const std::string start =
      R"({"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [1, 2]}},
      "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "s", "type_id": 2}}])";
  const auto tokenizer =
      WithProcessor(start + R"(, "pair": [{"Sequence": {"id": "B", "type_id": 1}},
      {"SpecialToken": {"id": "s", "type_id": 2}}, {"Sequence": {"id": "A", "type_id": 0}}]})");
  EXPECT_THAT(tokenizer->EncodeSegments("xx", {}, 3), FieldsAre(Ids{'x', 1, 2}, Ids{0, 2, 2}));
  EXPECT_THAT(tokenizer->EncodeSegments("x", "y", 9),
              FieldsAre(Ids{'y', 1, 2, 'x'}, Ids{1, 2, 2, 0}));
  EXPECT_THAT(WithProcessor(start + "}")->EncodeSegments("x", "y", 9),
              FieldsAre(Ids{'x', 1, 2, 'y', 1, 2}, Ids{0, 2, 2, 1, 1, 1}));
  EXPECT_THAT([&] { WithProcessor(start + R"(, "pair": [{"Sequence": {"id": "A"}}]})"); },
              IsRejected("post_processor.pair must hold each text once"));
}

TEST(Segments, TheLongerTextIsCutFirst) {
  const auto tokenizer = WithProcessor(kBert);
  // Two lengths, and what the tokenizers package keeps of them in 7 places.
  for (const auto& [first, second, first_kept, second_kept] : {std::tuple(3, 4, 3, 4),
                                                               {2, 8, 2, 5},
                                                               {8, 2, 5, 2},
                                                               {4, 4, 3, 4},
                                                               {5, 4, 4, 3},
                                                               {4, 5, 3, 4},
                                                               {0, 9, 0, 7}}) {
    const Ids ids =
        tokenizer->EncodeSegments(std::string(first, 'x'), std::string(second, 'y'), 10).ids;
    EXPECT_EQ(std::ranges::count(ids, 'x'), first_kept) << first << " and " << second;
    EXPECT_EQ(std::ranges::count(ids, 'y'), second_kept) << first << " and " << second;
  }
}

TEST(Segments, TruncationIsOnTheConfiguredSide) {
  const Ids right = {1, 'w', 2, 'y', 2}, left = {1, 'x', 2, 'z', 2};
  EXPECT_EQ(WithProcessor(kBert)->EncodeSegments("wx", "yz", 5).ids, right);
  EXPECT_EQ(
      WithProcessor(kBert, R"({"truncation_side": "left"})")->EncodeSegments("wx", "yz", 5).ids,
      left);
  EXPECT_EQ(WithProcessor(kBert + std::string(R"(, "truncation": {"direction": "Left"})"))
                ->EncodeSegments("wx", "yz", 5)
                .ids,
            left);
}

TEST(Segments, ATokenizerWithoutATemplateGetsBerts) {
  EXPECT_THAT(WithProcessor("null")->EncodeSegments("xx", "y", 5),
              FieldsAre(Ids{261, 'x', 261, 'y', 261}, Ids{0, 0, 0, 1, 1}));
  const Tokenizer& trained = SmallTokenizer();
  EXPECT_THAT(trained.EncodeSegments("", {}, 5),
              FieldsAre(Ids{trained.start_of_text(), trained.end_of_text()}, Ids(2)));
  const auto bare = LoadDocument(ByteLevelDocument(), R"({"added_tokens": []})");
  EXPECT_THAT(bare->EncodeSegments("x", "y", 5), FieldsAre(Ids{'x', 'y'}, Ids{0, 1}));
  EXPECT_THAT(bare->EncodeSegments("", {}, 5), FieldsAre(Ids{0}, Ids{0}));
}

TEST(Segments, SentencePieceStartsEachTextIfItsConfigSaysSo) {
  const ScratchFolder folder;
  SmallTokenizer().Save(folder.path());
  folder.Write("tokenizer_config.json", R"({"add_bos_token": true})");
  const auto tokenizer = LoadTokenizer(folder.path());
  const int32_t start = tokenizer->start_of_text(), seven = tokenizer->Encode("7").at(0);
  EXPECT_THAT(tokenizer->EncodeSegments("77", "7", 4),
              FieldsAre(Ids{start, seven, start, seven}, Ids{0, 0, 1, 1}));
}

}  // namespace
}  // namespace starmoe
