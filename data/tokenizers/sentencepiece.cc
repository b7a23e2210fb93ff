#include "data/tokenizers/sentencepiece.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <span>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "data/core/utf8.h"
#include "data/tokenizers/files.h"
#include "data/tokenizers/sentencepiece_translation.h"
#include "data/tokenizers/text_template.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

void Require(const sentencepiece::util::Status& status) {
  if (!status.ok()) throw std::invalid_argument("SentencePiece: " + status.ToString());
}

class SentencePiece final : public TemplatedTokenizer {
 public:
  SentencePiece(std::string model, TokenizerConfig config)
      : model_(std::move(model)), config_(std::move(config)) {
    Require(processor_.LoadFromSerializedProto(model_));
    ends_ = {.start = Named("bos_token", processor_.bos_id()),
             .end = Named("eos_token", processor_.eos_id())};
    ends_.adds_start = ends_.start >= 0 && config_.root()["add_bos_token"].Flag(false);
    ends_.adds_end = ends_.end >= 0 && config_.root()["add_eos_token"].Flag(false);
    template_ = ends_.Template();
    template_.truncates_left = config_.TruncatesLeft();
    fast_ = FastEncoderFor(model_);
  }

  int64_t vocab_size() const override { return processor_.GetPieceSize(); }
  int32_t start_of_text() const override { return ends_.start; }
  int32_t end_of_text() const override { return ends_.end; }

  std::vector<int32_t> Encode(std::string_view text) const override {
    if (fast_ != nullptr && ValidUtf8Size(text) == text.size()) return fast_->Encode(text);
    std::vector<int32_t> tokens;
    Require(processor_.Encode(text, &tokens));
    return tokens;
  }

  std::string Decode(std::span<const int32_t> tokens) const override {
    std::vector<int32_t> known(tokens.begin(), tokens.end());
    std::erase_if(known, [&](int32_t token) { return token >= vocab_size(); });
    std::string text;
    Require(processor_.Decode(known, &text));
    return text;
  }

  void Save(const Path& folder) const override {
    WriteTokenizerFiles(folder, {.config = config_.Text(), .sentencepiece = model_});
  }

  void Export(const Path& folder) const override {
    TokenizerConfig config = config_;
    config.Set("split_special_tokens", true);  // To SentencePiece, "</s>" in a text is plain text.
    ExportSentencePiece(model_, ends_, MarkerPieces(SentencePieceProto(model_)), config, folder);
  }

  // The end-of-text token counts, since it is written after each document.
  uint64_t fingerprint() const override {
    return Hash(model_, static_cast<uint32_t>(ends_.end ^ processor_.eos_id()));
  }

 private:
  int32_t Named(std::string_view key, int32_t otherwise) const {
    const std::optional<AddedToken> token = config_.NamedToken(key);
    if (!token) return otherwise;
    const int32_t id = processor_.PieceToId(token->content);
    if (processor_.IdToPiece(id) == token->content) return id;
    config_.root()[key].Refuse("is not in the SentencePiece model");
  }

  std::string model_;
  TokenizerConfig config_;
  sentencepiece::SentencePieceProcessor processor_;
  std::unique_ptr<Tokenizer> fast_;  // May be null.
  TextEnds ends_;
};

class Sentences final : public sentencepiece::SentenceIterator {
 public:
  explicit Sentences(std::span<const std::string> sentences) : rest_(sentences) {}

  bool done() const override { return rest_.empty(); }
  void Next() override { rest_ = rest_.subspan(1); }
  const std::string& value() const override { return rest_.front(); }
  sentencepiece::util::Status status() const override { return {}; }

 private:
  std::span<const std::string> rest_;
};

}  // namespace

std::unique_ptr<Tokenizer> ParseSentencePiece(std::string model, TokenizerConfig config) {
  return std::make_unique<SentencePiece>(std::move(model), std::move(config));
}

std::unique_ptr<Tokenizer> TrainSentencePiece(const std::vector<std::string>& sentences,
                                              int64_t vocab_size) {
  const std::unordered_map<std::string, std::string> options = {
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(vocab_size)},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"split_digits", "true"},
      {"allow_whitespace_only_pieces", "true"},
      {"num_threads", "1"},
      {"minloglevel", "2"},
      // These four make decoding the inverse of encoding.
      {"byte_fallback", "true"},
      {"normalization_rule_name", "identity"},
      {"remove_extra_whitespaces", "false"},
      {"add_dummy_prefix", "false"}};
  Sentences iterator(sentences);
  std::string model;
  Require(sentencepiece::SentencePieceTrainer::Train(options, &iterator, &model));
  return ParseSentencePiece(std::move(model));
}

}  // namespace starmoe
