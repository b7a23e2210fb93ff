#include "data/tokenizers/special_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

namespace starmoe {

std::vector<AddedToken> CollectAddedTokens(const Section& listed, const TokenizerConfig& config,
                                           const Vocabulary& vocabulary) {
  std::map<std::string, AddedToken> known;
  auto next_id = static_cast<int32_t>(vocabulary.pieces().size());
  // The `tokenizers` package numbers tokens in this way whatever ids a file gives them.
  const auto add = [&](AddedToken token, const Section& origin) {
    if (token.content.empty()) return;
    const auto earlier = known.find(token.content);
    int32_t id = earlier != known.end() ? earlier->second.id : vocabulary.Find(token.content);
    if (id < 0) id = next_id;
    if (token.id >= 0 && token.id != id) {
      origin.Refuse(fmt::format("gives '{}' the id {}, but its place in the vocabulary is {}",
                                token.content, token.id, id));
    }
    token.id = id;
    next_id = std::max(next_id, id + 1);
    known[token.content] = token;
  };
  listed.ForEachItem([&](const Section& item) {
    AddedToken token = AddedToken::Read(item, /*special=*/false);
    token.id = item["id"].Index();
    add(std::move(token), item);
  });
  for (const AddedToken& token : config.NumberedTokens()) {
    if (config.numbers_tokens_itself() || !known.contains(token.content)) add(token, config.root());
  }
  for (const AddedToken& token : config.NamedTokens()) {
    if (!known.contains(token.content)) add(token, config.root());
  }
  std::vector<AddedToken> tokens;
  tokens.reserve(known.size());
  for (auto& [content, token] : known) tokens.push_back(std::move(token));
  std::ranges::stable_sort(tokens, {}, &AddedToken::id);
  return tokens;
}

void NameUsualTokens(const std::vector<AddedToken>& tokens, TokenizerConfig& config) {
  static const std::map<std::string, std::vector<std::string>> kUsualNames = {
      {"bos_token",
       {"<|begin_of_text|>", "<｜begin▁of▁sentence｜>", "<s>", "<bos>", "<|endoftext|>"}},
      {"eos_token",
       {"<|end_of_text|>", "<｜end▁of▁sentence｜>", "<|endoftext|>", "<eos>", "</s>", "[SEP]"}},
      {"unk_token", {"<unk>", "[UNK]"}},
      {"sep_token", {"[SEP]"}},
      {"pad_token", {"<pad>", "<|padding|>", "[PAD]"}},
      {"cls_token", {"[CLS]"}},
      {"mask_token", {"<mask>", "[MASK]"}}};
  for (const auto& [role, names] : kUsualNames) {
    for (const std::string& name : names) {
      if (std::ranges::count(tokens, name, &AddedToken::content) > 0) config.SetDefault(role, name);
    }
  }
}

AddedToken TokenInRole(std::string_view role, const std::vector<AddedToken>& tokens,
                       const TokenizerConfig& config) {
  const std::optional<AddedToken> named = config.NamedToken(role);
  if (!named) return {};
  const auto found = std::ranges::find(tokens, named->content, &AddedToken::content);
  return found == tokens.end() ? AddedToken{} : *found;
}

}  // namespace starmoe
