#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/added_token.h"
#include "data/tokenizers/files.h"
#include "data/tokenizers/section.h"

namespace starmoe {

// A tokenizer_config.json, with what special_tokens_map.json, added_tokens.json and the files of
// chat templates say folded into it.
class TokenizerConfig {
 public:
  // Reads a folder, in which any of the files may be absent.
  static TokenizerConfig Read(const Path& folder);

  Section root() const { return {values_, file_}; }

  // The token under a key such as "eos_token".
  std::optional<AddedToken> NamedToken(std::string_view key) const;

  // The tokens that any key names, in the order in which transformers gives them ids.
  std::vector<AddedToken> NamedTokens() const;

  // The tokens that are listed with their ids, sorted by id.
  std::vector<AddedToken> NumberedTokens() const;

  // Whether the config lists ids. If so it overrules the other files; if not, they overrule it.
  bool numbers_tokens_itself() const { return numbers_tokens_itself_; }

  // The tokenizer_class, without any "Fast" at its end.
  std::string ClassName(std::string_view otherwise = "") const;

  // Whether any chat template holds this text.
  bool ChatTemplateMentions(std::string_view text) const;

  bool TruncatesLeft() const { return root()["truncation_side"].Text("right") == "left"; }

  // A key that is present keeps its value, even a null.
  void SetDefault(const std::string& key, const Json& value) { values_.emplace(key, value); }
  void Set(const std::string& key, const Json& value) { values_[key] = value; }

  // Lists `tokens` with their ids.
  void Number(const std::vector<AddedToken>& tokens);

  // Lists `tokens` here and in a tokenizer.json, and has transformers take that file as it is. The
  // class of a particular model would put its own stages in place of the file's.
  void Accompany(Json& document, const std::vector<AddedToken>& tokens);

  // The content of tokenizer_config.json; empty if there are no settings.
  std::string Text() const;

 private:
  void ReadAddedTokens(const Path& file);
  void ReadChatTemplates(const Path& folder);

  Json values_ = Json::object();
  Path file_ = kConfigFile;
  bool numbers_tokens_itself_ = false;
};

}  // namespace starmoe
