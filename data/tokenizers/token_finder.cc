#include "data/tokenizers/token_finder.h"

#include <algorithm>

#include "data/core/utf8.h"
#include "data/tokenizers/unicode.h"

namespace starmoe {
namespace {

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(TakeLast(before))) ||
         (!after.empty() && IsWordCharacter(TakeFirst(after)));
}

// `take` picks the end to strip.
std::string_view Strip(std::string_view text, char32_t (*take)(std::string_view&)) {
  for (std::string_view rest = text; !rest.empty() && IsWhitespace(take(rest));) text = rest;
  return text;
}

}  // namespace

void TokenFinder::Add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  starts_token_[static_cast<unsigned char>(spelling[0])] = true;
  int32_t node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = children_.try_emplace({node, byte}, token_at_.size());
    if (is_new) token_at_.push_back(-1);
    node = child->second;
  }
  if (token_at_[node] < 0) token_at_[node] = static_cast<int32_t>(tokens_.size());
  tokens_.push_back(token);
}

std::pair<const AddedToken*, size_t> TokenFinder::Longest(std::string_view text) const {
  std::pair<const AddedToken*, size_t> longest;
  int32_t node = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto child = children_.find({node, text[i]});
    if (child == children_.end()) break;
    node = child->second;
    if (token_at_[node] >= 0) longest = {&tokens_[token_at_[node]], i + 1};
  }
  return longest;
}

void TokenFinder::Split(std::string_view text, std::vector<int32_t>& tokens,
                        absl::FunctionRef<void(std::string_view)> encode) const {
  size_t done = 0;
  for (size_t next = 0; next < text.size() && !tokens_.empty();) {
    const size_t start = next++;
    if (!starts_token_[static_cast<unsigned char>(text[start])]) continue;
    const auto [token, size] = Longest(text.substr(start));
    if (token == nullptr) continue;
    next = start + size;
    if (token->id < 0) continue;
    if (token->single_word && TouchesWord(text.substr(0, start), text.substr(next))) continue;
    // A token made of whitespace may lie in what the last one stripped.
    std::string_view before = text.substr(done, std::max(start, done) - done);
    if (token->lstrip) before = Strip(before, TakeLast);
    if (!before.empty()) encode(before);
    tokens.push_back(token->id);
    done = token->rstrip ? text.size() - Strip(text.substr(std::max(next, done)), TakeFirst).size()
                         : next;
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace starmoe
