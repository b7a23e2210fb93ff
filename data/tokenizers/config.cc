#include "data/tokenizers/config.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>

#include "engine/io/json_file.h"

namespace starmoe {
namespace {

constexpr const char* kNumbered = "added_tokens_decoder";
constexpr std::array kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

}  // namespace

TokenizerConfig TokenizerConfig::Read(const Path& folder) {
  TokenizerConfig config;
  config.file_ = folder / kConfigFile;
  if (IsFile(config.file_)) config.values_ = ReadJsonObject(config.file_);
  config.numbers_tokens_itself_ = config.values_.contains(kNumbered);
  if (const Path file = folder / kSpecialTokensFile; IsFile(file)) {
    TokenizerConfig names;
    names.values_ = ReadJsonObject(file);
    names.file_ = file;
    names.NamedTokens();  // To refuse a bad entry under the name of its own file.
    for (const auto& [key, value] : names.values_.items()) {
      config.numbers_tokens_itself_ ? config.SetDefault(key, value) : config.Set(key, value);
    }
  }
  if (!config.numbers_tokens_itself_ && IsFile(folder / kAddedTokensFile)) {
    config.ReadAddedTokens(folder / kAddedTokensFile);
  }
  if (IsFile(folder / kChatTemplateFile)) {
    config.Set("chat_template", ReadUtf8File(folder / kChatTemplateFile));
  }
  return config;
}

void TokenizerConfig::ReadAddedTokens(const Path& file) {
  const std::vector<AddedToken> named = NamedTokens();
  const Json ids = ReadJsonObject(file);
  Section(ids, file).ForEachMember([&](const std::string& content, const Section& id) {
    const bool special = std::ranges::count(named, content, &AddedToken::content) > 0;
    values_[kNumbered][std::to_string(id.Index())] =
        AddedToken{.content = content, .special = special, .normalized = !special}.ToJson();
  });
}

std::optional<AddedToken> TokenizerConfig::NamedToken(std::string_view key) const {
  const Section token = root()[key];
  if (token.is_null()) return std::nullopt;
  return AddedToken::Read(token, /*special=*/true);
}

std::vector<AddedToken> TokenizerConfig::NamedTokens() const {
  std::vector<AddedToken> tokens;
  const auto add = [&](const Section& token) {
    if (!token.is_null()) tokens.push_back(AddedToken::Read(token, /*special=*/true));
  };
  for (const char* key : kStandardNames) add(root()[key]);
  root().ForEachMember([&](const std::string& key, const Section& value) {
    if (key.ends_with("_token") && value.is_text()) add(value);
  });
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    const Section more = root()[key];
    if (more.is_object()) {
      more.ForEachMember([&](const std::string&, const Section& token) { add(token); });
    } else {
      more.ForEachItem(add);
    }
  }
  return tokens;
}

std::vector<AddedToken> TokenizerConfig::NumberedTokens() const {
  std::vector<AddedToken> tokens;
  root()[kNumbered].ForEachMember([&](const std::string& key, const Section& value) {
    AddedToken& token = tokens.emplace_back(AddedToken::Read(value, /*special=*/false));
    if (!absl::SimpleAtoi(key, &token.id) || token.id < 0) value.Refuse("is not an id");
  });
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

void TokenizerConfig::Accompany(Json& document, const std::vector<AddedToken>& tokens) {
  Json listed = Json::array(), numbered = Json::object();
  for (const AddedToken& token : tokens) {
    numbered[std::to_string(token.id)] = token.ToJson();
    listed.emplace_back(token.ToJson())["id"] = token.id;
  }
  document["added_tokens"] = listed;
  values_[kNumbered] = numbered;
  for (const char* key : kStandardNames) {
    if (const std::optional<AddedToken> token = NamedToken(key)) values_[key] = token->content;
  }
  values_["tokenizer_class"] = "PreTrainedTokenizerFast";
  values_.erase("auto_map");
}

std::string TokenizerConfig::Text() const { return values_.empty() ? "" : values_.dump(2) + '\n'; }

}  // namespace starmoe
