#include "data/tokenizers/pipeline.h"

#include <utility>

#include "data/core/utf8.h"
#include "data/tokenizers/decoder.h"
#include "data/tokenizers/normalizer.h"
#include "data/tokenizers/pre_tokenizer.h"
#include "data/tokenizers/special_tokens.h"
#include "data/tokenizers/token_finder.h"
#include "data/tokenizers/word_model.h"

namespace starmoe {
namespace {

// Early files, GPT-2's, BERT's and XLM-R's among them, do not give the type.
bool IsBpe(const Section& model) {
  if (model.is_null()) model.Refuse("is missing");
  if (model["vocab"].is_list() && model["type"].Text("Unigram") == "Unigram") {
    model.Refuse("is a unigram model, which is not supported; name its SentencePiece file instead");
  }
  const bool looks_like_word_piece = !model["max_input_chars_per_word"].is_null();
  const std::string type = model["type"].Text(looks_like_word_piece ? "WordPiece" : "BPE");
  if (type != "BPE" && type != "WordPiece") model["type"].RefuseValue();
  return type == "BPE";
}

// Each id's spelling. It is empty for a special token, and where no token has the id.
std::vector<std::string> Spellings(const Vocabulary& vocabulary,
                                   const std::vector<AddedToken>& added,
                                   const Normalizer& normalizer) {
  std::vector<std::string> spellings;
  const auto set = [&](size_t id, std::string_view spelling) {
    if (id >= spellings.size()) spellings.resize(id + 1);
    spellings[id] = spelling;
  };
  for (const std::string& piece : vocabulary.pieces()) set(vocabulary.Find(piece), piece);
  for (const AddedToken& token : added) {
    std::string storage;
    std::string_view spelling = token.content;
    if (token.normalized) spelling = normalizer.Apply(spelling, storage);
    set(token.id, token.special ? "" : spelling);
  }
  return spellings;
}

// In transformers 4, which wrote these keys, add_bos_token and add_eos_token overrule the file's
// post-processor for these classes. DeepSeek's models were trained with a start token in this way.
bool FollowsEndFlags(const TokenizerConfig& config) {
  const std::string name = config.ClassName();
  return name == "LlamaTokenizer" || name == "CodeLlamaTokenizer" || name == "GemmaTokenizer" ||
         name == "CohereTokenizer" || name == "GPTNeoXTokenizer";
}

class Pipeline final : public TemplatedTokenizer {
 public:
  // `root` views `document`.
  Pipeline(Json& document, const Section& root, TokenizerConfig config, bool is_bpe)
      : vocabulary_(root["model"]["vocab"]),
        model_((is_bpe ? MakeBpe : MakeWordPiece)(root["model"], vocabulary_)),
        added_(CollectAddedTokens(root["added_tokens"], config, vocabulary_)),
        normalizer_(root["normalizer"]),
        pre_tokenizer_(root["pre_tokenizer"], !normalizer_.empty()),
        spellings_(Spellings(vocabulary_, added_, normalizer_)),
        decoder_(root["decoder"]) {
    template_ = ReadPostProcessor(root["post_processor"], std::ssize(spellings_));
    const bool splits_special = config.root()["split_special_tokens"].Flag(false);
    for (AddedToken token : added_) {
      if (token.special && splits_special) token.id = -1;
      std::string storage;
      token.normalized ? normalized_tokens_.Add(normalizer_.Apply(token.content, storage), token)
                       : raw_tokens_.Add(token.content, token);
    }
    NameUsualTokens(added_, config);
    start_of_text_ = TokenInRole("bos_token", added_, config).id;
    end_of_text_ = TokenInRole("eos_token", added_, config).id;
    if (FollowsEndFlags(config)) ApplyEndFlags(document, config);
    template_.truncates_left = config.TruncatesLeft();
    config.Accompany(document, added_);
    config_text_ = config.Text();
    document_text_ = document.dump();
    fingerprint_ = PipelineFingerprint(document, is_bpe, end_of_text_, splits_special);
  }

  int64_t vocab_size() const override { return std::ssize(spellings_); }
  int32_t start_of_text() const override { return start_of_text_; }
  int32_t end_of_text() const override { return end_of_text_; }

  std::vector<int32_t> Encode(std::string_view text) const override {
    if (ValidUtf8Size(text) < text.size()) return Encode(ReplaceInvalidUtf8(text));
    std::vector<int32_t> tokens;
    tokens.reserve(text.size() / 4);
    const auto encode_word = [&](std::string_view word) { model_->Encode(word, tokens); };
    std::string storage;
    raw_tokens_.Split(text, tokens, [&](std::string_view raw) {
      normalized_tokens_.Split(normalizer_.Apply(raw, storage), tokens, [&](std::string_view part) {
        pre_tokenizer_.Split(part, part.data() == text.data(), encode_word);
      });
    });
    return tokens;
  }

  std::string Decode(std::span<const int32_t> tokens) const override {
    PieceDecoder::Pieces pieces;
    for (const int32_t id : tokens) {
      if (id >= 0 && id < vocab_size() && !spellings_[id].empty()) pieces.push_back(spellings_[id]);
    }
    return decoder_.Decode(std::move(pieces));
  }

  void Save(const Path& folder) const override {
    WriteTokenizerFiles(folder, {.config = config_text_, .pipeline = document_text_});
  }

  void Export(const Path& folder) const override { Save(folder); }

  uint64_t fingerprint() const override { return fingerprint_; }

 private:
  // The change goes into the document, which transformers 5 and a saved copy go by.
  void ApplyEndFlags(Json& document, const TokenizerConfig& config) {
    const bool had_start = template_.single.front().token != TextTemplate::kFirstText,
               had_end = template_.single.back().token != TextTemplate::kFirstText;
    const bool adds_start = config.root()["add_bos_token"].Flag(had_start),
               adds_end = config.root()["add_eos_token"].Flag(had_end);
    if (adds_start == had_start && adds_end == had_end) return;
    const AddedToken start = adds_start ? TokenInRole("bos_token", added_, config) : AddedToken{},
                     end = adds_end ? TokenInRole("eos_token", added_, config) : AddedToken{};
    document["post_processor"] = TemplateDocument(start, end);
    template_ = TextTemplate::AroundEach(start.id, end.id);
  }

  Vocabulary vocabulary_;
  std::unique_ptr<WordModel> model_;
  std::vector<AddedToken> added_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::vector<std::string> spellings_;
  PieceDecoder decoder_;
  TokenFinder raw_tokens_;
  TokenFinder normalized_tokens_;
  int32_t start_of_text_;
  int32_t end_of_text_;
  std::string config_text_;
  std::string document_text_;
  uint64_t fingerprint_;
};

}  // namespace

std::unique_ptr<Tokenizer> BuildPipeline(Json document, const Path& file, TokenizerConfig config) {
  const Section root(document, file);
  const bool is_bpe = IsBpe(root["model"]);
  root.Allow({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer",
              "model", "post_processor", "decoder"});
  // This flag has transformers put another expression in place of the file's.
  const Section patch = config.root()["fix_mistral_regex"];
  if (patch.Flag(false)) patch.RefuseValue();
  if (root["truncation"]["direction"].Text("Right") == "Left") {
    config.SetDefault("truncation_side", "left");
  }
  // transformers, too, switches these off unless a call asks for them.
  document["truncation"] = document["padding"] = nullptr;
  return std::make_unique<Pipeline>(document, root, std::move(config), is_bpe);
}

}  // namespace starmoe
