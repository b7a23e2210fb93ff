#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace starmoe {

// The two sides of a merge written as "left right", or nothing if it is not so written.
std::optional<std::pair<std::string_view, std::string_view>> SplitMerge(std::string_view line);

// The rules of byte-pair encoding. Those added earlier apply first, and each from left to right.
class Merges {
 public:
  void Add(int32_t left, int32_t right, int32_t merged) {
    rules_[Key(left, right)] = {added_++, merged};
  }

  // Merges the n tokens from `start` on, in O(n log n).
  void Apply(std::vector<int32_t>& tokens, size_t start) const;

 private:
  struct Rule {
    int32_t rank;
    int32_t merged;
  };

  static uint64_t Key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  const Rule* Find(int32_t left, int32_t right) const {
    const auto found = rules_.find(Key(left, right));
    return found == rules_.end() ? nullptr : &found->second;
  }

  absl::flat_hash_map<uint64_t, Rule> rules_;
  int32_t added_ = 0;
};

}  // namespace starmoe
