#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// Where special tokens go around one text, and around two.
struct TextTemplate {
  // A slot has one of these in place of a token's id.
  static constexpr int32_t kFirstText = -1, kSecondText = -2;

  struct Slot {
    int32_t token;
    int32_t segment = 0;
  };

  // In these two, a negative id is left out.
  static TextTemplate AroundEach(int32_t start, int32_t end);      // start A end start B end
  static TextTemplate LikeBert(int32_t start, int32_t separator);  // start A sep B sep

  bool adds_tokens() const { return single.size() > 1 || pair.size() > 2; }

  std::vector<int32_t> Surround(std::span<const int32_t> tokens) const;

  std::vector<Slot> single = {{kFirstText}};
  std::vector<Slot> pair = {{kFirstText}, {kSecondText, 1}};
  bool truncates_left = false;
};

// A tokenizer whose special tokens go where `template_` says.
class TemplatedTokenizer : public Tokenizer {
 public:
  std::vector<int32_t> EncodeWithSpecialTokens(std::string_view text) const final {
    return template_.Surround(Encode(text));
  }

  Segmented EncodeSegments(std::string_view text, const std::optional<std::string>& pair,
                           int64_t max_length,
                           SpecialTokens special_tokens = SpecialTokens::kAlways) const final;

 protected:
  TextTemplate template_;
};

}  // namespace starmoe
