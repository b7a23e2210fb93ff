#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizers/added_token.h"

namespace starmoe {

// Finds added tokens in text: the leftmost first, and of those the longest.
class TokenFinder {
 public:
  // A token without an id is passed over as ordinary text.
  void Add(std::string_view spelling, const AddedToken& token);

  // Appends the ids found to `tokens`, and between them calls `encode` on the other text.
  void Split(std::string_view text, std::vector<int32_t>& tokens,
             absl::FunctionRef<void(std::string_view)> encode) const;

 private:
  // The longest token that starts the text, or null, and its size there.
  std::pair<const AddedToken*, size_t> Longest(std::string_view text) const;

  // A trie, whose root is node 0.
  absl::flat_hash_map<std::pair<int32_t, char>, int32_t> children_;
  std::vector<int32_t> token_at_ = {-1};
  std::vector<AddedToken> tokens_;
  std::array<bool, 256> starts_token_{};
};

}  // namespace starmoe
