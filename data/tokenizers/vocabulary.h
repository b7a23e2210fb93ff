#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "data/tokenizers/section.h"

namespace starmoe {

// The id of each piece of text that a model knows.
class Vocabulary {
 public:
  explicit Vocabulary(const Section& section) {
    if (!section.is_object()) section.Refuse("must be an object of tokens and their ids");
    section.ForEachMember([&](const std::string& piece, const Section& id) {
      ids_[storage_.emplace_back(piece)] = id.Index();
    });
    if (ids_.empty()) section.Refuse("is empty");
  }
  Vocabulary(const Vocabulary&) = delete;
  Vocabulary& operator=(const Vocabulary&) = delete;

  // The id of a piece, or a negative number if there is no such piece.
  int32_t Find(std::string_view piece) const {
    const auto found = ids_.find(piece);
    return found == ids_.end() ? -1 : found->second;
  }

  // The id of a piece that `section` names. Refuses a piece that is missing.
  int32_t Require(std::string_view piece, const Section& section) const {
    const int32_t id = Find(piece);
    if (id < 0) section.Refuse("needs '" + std::string(piece) + "', which the vocabulary lacks");
    return id;
  }

  // The pieces, in the order of the file's keys.
  const std::deque<std::string>& pieces() const { return storage_; }

 private:
  std::deque<std::string> storage_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;
};

}  // namespace starmoe
