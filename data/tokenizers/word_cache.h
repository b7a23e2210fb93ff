#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace starmoe {

// Remembers the tokens of short words. Each thread has one table of 4 MiB for all caches, in which
// a word has one place and takes it from whatever was there. So there are no locks and no growth.
class WordCache {
 public:
  static constexpr size_t kLongestWord = 26;

  // Appends the word's tokens, calling `encode()` to do so if they are not known.
  template <typename Encode>
  void Append(std::string_view word, std::vector<int32_t>& tokens, Encode encode) const {
    if (word.size() > kLongestWord) return encode();
    Entry& entry = PlaceOf(word);
    if (entry.owner == owner_ && std::string_view(entry.word.data(), entry.word_size) == word) {
      for (size_t i = 0; i < entry.token_count; ++i) tokens.push_back(entry.tokens[i]);
      return;
    }
    const size_t before = tokens.size();
    encode();
    const std::span<const int32_t> fresh = std::span(tokens).subspan(before);
    if (fresh.size() > entry.tokens.size()) return;
    entry = {owner_, static_cast<uint8_t>(word.size()), static_cast<uint8_t>(fresh.size())};
    std::ranges::copy(word, entry.word.begin());
    std::ranges::copy(fresh, entry.tokens.begin());
  }

 private:
  struct alignas(64) Entry {
    uint32_t owner;
    uint8_t word_size;
    uint8_t token_count;
    std::array<char, kLongestWord> word;
    std::array<int32_t, 8> tokens;
  };

  static Entry& PlaceOf(std::string_view word) {
    constexpr size_t kEntries = 1 << 16;
    thread_local std::vector<Entry> table(kEntries);
    return table[std::hash<std::string_view>()(word) % kEntries];
  }

  static inline std::atomic<uint32_t> owners_ = 0;
  uint32_t owner_ = ++owners_;
};

}  // namespace starmoe
