
#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "data/core/utf8.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/sentencepiece.h"
#include "data/tokenizers/sentencepiece_translation.h"
#include "data/tokenizers/special_tokens.h"
#include "data/tokenizers/text_template.h"
#include "data/tokenizers/token_finder.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

constexpr const char* kSplitsKey = "split_special_tokens";

// In a saved tokenizer_config.json, this says that special tokens were found in the text.
constexpr const char* kFindsKey = "starmoe_finds_special_tokens";

bool AddsTokens(const SentencePieceProto& proto, const TokenizerConfig& config) {
  for (const AddedToken& token : config.NumberedTokens()) {
    if (token.id >= std::ssize(proto.pieces) || proto.pieces[token.id].text != token.content) {
      return true;
    }
  }
  const auto is_new = [&](const char* role) {
    const std::optional<AddedToken> token = config.NamedToken(role);
    return token &&
           std::ranges::count(proto.pieces, token->content, &SentencePieceProto::Piece::text) == 0;
  };
  return is_new("bos_token") || is_new("eos_token");
}

bool ChatSpellsSpecialTokens(const TokenizerConfig& config) {
  const auto is_spelled = [&](const char* text) { return config.ChatTemplateMentions(text); };
  return std::ranges::any_of(std::array{"bos_token", "eos_token", "<s>", "</s>"}, is_spelled);
}

// The marker pieces and the config's tokens, with the ids that transformers gives them.
std::vector<AddedToken> AllAddedTokens(const SentencePieceProto& proto, const Path& file,
                                       const TokenizerConfig& config) {
  Json ids = Json::object(), listed = Json::array();
  for (size_t id = 0; id < proto.pieces.size(); ++id) {
    if (ValidUtf8Size(proto.pieces[id].text) < proto.pieces[id].text.size()) {
      Section(ids, file).Refuse("has a piece that is not UTF-8");
    }
    ids[proto.pieces[id].text] = id;
  }
  for (const AddedToken& marker : MarkerPieces(proto)) {
    if (marker.special) listed.emplace_back(marker.ToJson())["id"] = marker.id;
  }
  std::vector<AddedToken> added =
      CollectAddedTokens(Section(listed, file), config, Vocabulary(Section(ids, file)));
  // SentencePiece normalizes only what lies between them.
  for (AddedToken& token : added) token.normalized = false;
  return added;
}

// Names the model's own start and end tokens where the config names none.
TextEnds SettleEnds(const Tokenizer& bare, const std::vector<AddedToken>& added,
                    TokenizerConfig& config) {
  const auto in_role = [&](const char* role, int32_t own) {
    const auto token = std::ranges::find(added, own, &AddedToken::id);
    if (!config.NamedToken(role) && token != added.end()) config.Set(role, token->content);
    return TokenInRole(role, added, config).id;
  };
  TextEnds ends{in_role("bos_token", bare.start_of_text()),
                in_role("eos_token", bare.end_of_text())};
  ends.adds_start = ends.start >= 0 && config.root()["add_bos_token"].Flag(false);
  ends.adds_end = ends.end >= 0 && config.root()["add_eos_token"].Flag(false);
  return ends;
}

// The pipeline that transformers makes of Llama 2's kind. Unless `legacy` is set, the text after a
// special token gets no space before it.
std::unique_ptr<Tokenizer> AsLlamaPipeline(const SentencePieceProto& proto, const Path& file,
                                           const TextEnds& ends,
                                           const std::vector<AddedToken>& added,
                                           TokenizerConfig config) {
  const bool prepends = proto.add_dummy_prefix && config.root()["add_prefix_space"].Flag(true);
  const char* scheme = !prepends                             ? "never"
                       : config.root()["legacy"].Flag(false) ? "always"
                                                             : "first";
  Json document = Translate(proto, ends, added, config);
  document["normalizer"] = nullptr;
  document["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
  return BuildPipeline(std::move(document), file, std::move(config));
}

// Wraps any other kind of model. The library encodes each stretch between added tokens alone.
class SentencePieceWithAdded final : public TemplatedTokenizer {
 public:
  SentencePieceWithAdded(std::string_view model, std::unique_ptr<Tokenizer> bare,
                         const TextEnds& ends, std::vector<AddedToken> added,
                         TokenizerConfig config)
      : model_(model),
        bare_(std::move(bare)),
        ends_(ends),
        added_(std::move(added)),
        config_(std::move(config)) {
    template_ = ends_.Template();
    template_.truncates_left = config_.TruncatesLeft();
    const bool splits_special = config_.root()[kSplitsKey].Flag(false);
    fingerprint_ = Hash(model_, 2 * int64_t{ends_.end} + splits_special);
    for (AddedToken token : added_) {
      fingerprint_ = Hash(token.ToJson().dump(), fingerprint_);
      if (token.special && splits_special) token.id = -1;
      finder_.Add(token.content, token);
    }
    config_.Set(kFindsKey, true);
    config_.Number(added_);
  }

  int64_t vocab_size() const override {
    return std::max<int64_t>(bare_->vocab_size(), added_.back().id + 1);
  }
  int32_t start_of_text() const override { return ends_.start; }
  int32_t end_of_text() const override { return ends_.end; }

  std::vector<int32_t> Encode(std::string_view text) const override {
    if (ValidUtf8Size(text) < text.size()) return Encode(ReplaceInvalidUtf8(text));
    std::vector<int32_t> tokens;
    finder_.Split(text, tokens, [&](std::string_view stretch) {
      const std::vector<int32_t> ids = bare_->Encode(stretch);
      tokens.insert(tokens.end(), ids.begin(), ids.end());
    });
    return tokens;
  }

  std::string Decode(std::span<const int32_t> tokens) const override {
    std::string text;
    size_t done = 0;
    for (size_t i = 0; i < tokens.size(); ++i) {
      const auto token = std::ranges::lower_bound(added_, tokens[i], {}, &AddedToken::id);
      if (token == added_.end() || token->id != tokens[i]) continue;
      text += bare_->Decode(tokens.subspan(done, i - done));
      if (!token->special) text += token->content;
      done = i + 1;
    }
    return text + bare_->Decode(tokens.subspan(done));
  }

  void Save(const Path& folder) const override {
    WriteTokenizerFiles(folder, {.config = config_.Text(), .sentencepiece = model_});
  }

  void Export(const Path& folder) const override {
    ExportSentencePiece(model_, ends_, added_, config_, folder);
  }

  uint64_t fingerprint() const override { return fingerprint_; }

 private:
  std::string model_;
  std::unique_ptr<Tokenizer> bare_;
  TextEnds ends_;
  std::vector<AddedToken> added_;  // In the order of their ids; at least the unknown piece.
  TokenizerConfig config_;
  TokenFinder finder_;
  uint64_t fingerprint_;
};

}  // namespace

std::unique_ptr<Tokenizer> OpenSentencePiece(std::string_view model, const Path& file,
                                             TokenizerConfig config) {
  const SentencePieceProto proto(model);
  // The class's default in transformers 4, with which such models were trained.
  if (config.ClassName() == "LlamaTokenizer") config.SetDefault("add_bos_token", true);
  if (!AddsTokens(proto, config)) {
    const bool spells = ChatSpellsSpecialTokens(config);
    // A run that took special tokens for plain text goes on doing so.
    if (spells && IsFile(file.parent_path() / "recipe.yaml") &&
        config.root()[kFindsKey].is_null()) {
      config.Set(kSplitsKey, true);
    }
    if (!spells || config.root()[kSplitsKey].Flag(false)) {
      return ParseSentencePiece(std::string(model), std::move(config));
    }
  }
  std::unique_ptr<Tokenizer> bare = ParseSentencePiece(std::string(model));
  std::vector<AddedToken> added = AllAddedTokens(proto, file, config);
  const TextEnds ends = SettleEnds(*bare, added, config);
  if (IsPlainBpe(proto)) return AsLlamaPipeline(proto, file, ends, added, std::move(config));
  return std::make_unique<SentencePieceWithAdded>(model, std::move(bare), ends, std::move(added),
                                                  std::move(config));
}

}  // namespace starmoe
