#include "data/text/sentencepiece.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <span>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "engine/base/hash.h"

namespace starmoe {
namespace {

void Require(const sentencepiece::util::Status& status) {
  if (!status.ok()) throw std::invalid_argument("SentencePiece: " + status.ToString());
}

class SentencePiece final : public Tokenizer {
 public:
  explicit SentencePiece(std::string model) : model_(std::move(model)) {
    Require(processor_.LoadFromSerializedProto(model_));
  }

  int64_t vocab_size() const override { return processor_.GetPieceSize(); }
  int32_t end_of_text() const override { return processor_.eos_id(); }

  std::vector<int32_t> Encode(std::string_view text) const override {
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
    WriteFileAtomically(folder / kSentencePieceFile, model_);
  }

  uint64_t fingerprint() const override { return Hash(model_); }

 private:
  std::string model_;
  sentencepiece::SentencePieceProcessor processor_;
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

std::unique_ptr<Tokenizer> ParseSentencePiece(std::string model) {
  return std::make_unique<SentencePiece>(std::move(model));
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
