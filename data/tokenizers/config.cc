#include "data/tokenizers/config.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <map>

#include "data/core/file_system.h"
#include "data/core/utf8.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

constexpr const char* kNumbered = "added_tokens_decoder";
constexpr const char* kChatTemplate = "chat_template";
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
  config.ReadChatTemplates(folder);
  return config;
}

// As in transformers, Jinja files overrule the config. The JSON file is older, and comes last.
void TokenizerConfig::ReadChatTemplates(const Path& folder) {
  std::map<std::string, std::string> named;
  if (IsFile(folder / kChatTemplateFile))
    named["default"] = ReadUtf8File(folder / kChatTemplateFile);
  std::error_code absent;
  for (const Path& file :
       std::filesystem::directory_iterator(folder / kChatTemplatesFolder, absent)) {
    if (file.extension() != ".jinja" || IsSidecar(file.filename().string())) continue;
    named[ReplaceInvalidUtf8(file.stem().string())] = ReadUtf8File(file);
  }
  if (named.size() == 1 && named.contains("default")) return Set(kChatTemplate, named["default"]);
  if (!named.empty()) Set(kChatTemplate, Json::array());
  for (const auto& [name, text] : named) {
    values_[kChatTemplate].push_back({{"name", name}, {"template", text}});
  }
  if (const Path file = folder / kChatTemplateJsonFile;
      root()[kChatTemplate].is_null() && IsFile(file)) {
    const Json document = ReadJsonObject(file);
    Set(kChatTemplate, Section(document, file)[kChatTemplate].Text());
  }
}

std::string TokenizerConfig::ClassName(std::string_view otherwise) const {
  const std::string name = root()["tokenizer_class"].Text(otherwise);
  return std::string(absl::StripSuffix(name, "Fast"));
}

bool TokenizerConfig::ChatTemplateMentions(std::string_view text) const {
  return values_.contains(kChatTemplate) &&
         absl::StrContains(values_[kChatTemplate].dump(), std::string(text));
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

void TokenizerConfig::Number(const std::vector<AddedToken>& tokens) {
  Json& numbered = values_[kNumbered] = Json::object();
  for (const AddedToken& token : tokens) numbered[std::to_string(token.id)] = token.ToJson();
}

void TokenizerConfig::Accompany(Json& document, const std::vector<AddedToken>& tokens) {
  Json& listed = document["added_tokens"] = Json::array();
  for (const AddedToken& token : tokens) listed.emplace_back(token.ToJson())["id"] = token.id;
  Number(tokens);
  for (const char* key : kStandardNames) {
    if (const std::optional<AddedToken> token = NamedToken(key)) values_[key] = token->content;
  }
  values_["tokenizer_class"] = "PreTrainedTokenizerFast";
  values_.erase("auto_map");
  values_.erase("fast_tokenizer_files");
  // transformers 4 writes this key of the config into the pre-tokenizer.
  const Json stage = document.value("pre_tokenizer", Json());
  if (stage.contains("type") && stage["type"] == "ByteLevel") {
    values_["add_prefix_space"] = Section(stage, file_)["add_prefix_space"].Flag(true);
  }
}

std::string TokenizerConfig::Text() const { return values_.empty() ? "" : values_.dump(2) + '\n'; }

}  // namespace starmoe
